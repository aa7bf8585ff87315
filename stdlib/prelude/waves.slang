// Subgroups, which Slang calls waves.

[__intrinsic(builtin, SubgroupLocalInvocationId)] uint WaveGetLaneIndex();
[__intrinsic(builtin, SubgroupSize)] uint WaveGetLaneCount();
[__intrinsic(builtin, SubgroupId)] uint WaveGetWaveIndex();
[__intrinsic(builtin, NumSubgroups)] uint WaveGetNumWaves();
[__intrinsic(builtin, NumWorkgroups)] uint3 WorkgroupCount();
[__intrinsic(builtin, WorkgroupSize)] uint3 WorkgroupSize();

[__intrinsic(wave_elect)] bool WaveIsFirstLane();
[__intrinsic(wave_ballot)] uint4 WaveActiveBallot(bool condition);
[__intrinsic(wave, wave_vote, All)] bool WaveActiveAllTrue(bool condition);
[__intrinsic(wave, wave_vote, Any)] bool WaveActiveAnyTrue(bool condition);
[__intrinsic(wave, wave_vote, AllEqual)] bool WaveActiveAllEqual<T>(T value);
[__intrinsic(wave, wave_first)] T WaveReadLaneFirst<T>(T value);
[__intrinsic(wave, wave_shuffle)] T WaveReadLaneAt<T>(T value, uint lane);
[__intrinsic(wave, wave_shuffle)] T WaveBroadcastLaneAt<T>(T value, uint lane);
[__intrinsic(wave, wave_shuffle)] T WaveShuffle<T>(T value, uint lane);

#define FOLD(Name, op) \
    [__intrinsic(wave, wave_fold, op, Reduce)] T WaveActive##Name<T>(T value); \
    [__intrinsic(wave, wave_fold, op, ExclusiveScan)] T WavePrefix##Name<T>(T value);
FOLD(Sum, add) FOLD(Product, mul) FOLD(Min, min) FOLD(Max, max) FOLD(BitAnd, and) FOLD(BitOr, or) FOLD(BitXor, xor)

uint WaveActiveCountBits(bool condition) { return WaveActiveSum(uint(condition)); }
uint WavePrefixCountBits(bool condition) { return WavePrefixSum(uint(condition)); }
uint4 WaveGetActiveMulti() { return WaveActiveBallot(true); }
uint4 WaveGetConvergedMulti() { return WaveActiveBallot(true); }
T WaveRotate<T>(T value, uint distance) { return WaveReadLaneAt(value, (WaveGetLaneIndex() + distance) % WaveGetLaneCount()); }
T QuadReadLaneAt<T>(T value, uint lane) { return WaveReadLaneAt(value, WaveGetLaneIndex() & ~3u | lane); }
T QuadReadAcrossX<T>(T value) { return WaveReadLaneAt(value, WaveGetLaneIndex() ^ 1); }
T QuadReadAcrossY<T>(T value) { return WaveReadLaneAt(value, WaveGetLaneIndex() ^ 2); }
T QuadReadAcrossDiagonal<T>(T value) { return WaveReadLaneAt(value, WaveGetLaneIndex() ^ 3); }

// The mask of the lanes whose `value` equals this lane's.
uint4 WaveMatch<T>(T value)
{
    uint4 lanes = 0;
    bool pending = true;
    while (pending)
    {
        pending = any(WaveReadLaneFirst(value) != value) & !WaveIsFirstLane();
        lanes = WaveActiveBallot(!pending);
    }
    return lanes;
}

bool QuadAny(bool condition) { return (__getQuadBallot(condition) & 15) != 0; }
bool QuadAll(bool condition) { return !QuadAny(!condition); }
uint __getQuadBallot(bool condition)
{
    return WaveActiveBallot(condition)[WaveGetLaneIndex() / 32] >> (WaveGetLaneIndex() & 28);
}

T WaveClusteredRotate<T>(T value, uint distance, uint size)
{
    return WaveReadLaneAt(value, WaveGetLaneIndex() & ~(size - 1) | WaveGetLaneIndex() + distance & size - 1);
}

// Each iteration folds the lanes that have one `partition` mask, as returned by `WaveMatch`.
#define PARTITIONED(name, fold) \
    T name<T>(T value, uint4 partition) \
    { \
        T result = value; \
        bool pending = true; \
        while (pending) \
        { \
            pending = any(WaveReadLaneFirst(partition) != partition); \
            if (!pending) result = fold(value); \
        } \
        return result; \
    }
#define MULTI(Name, including) \
    PARTITIONED(WaveMulti##Name, WaveActive##Name) PARTITIONED(WaveMultiPrefix##Name, WavePrefix##Name) \
    T WaveMultiPrefixExclusive##Name<T>(T value, uint4 partition) { return WaveMultiPrefix##Name(value, partition); } \
    T WaveMultiPrefixInclusive##Name<T>(T value, uint4 partition) \
    { \
        let before = WaveMultiPrefix##Name(value, partition); \
        return including; \
    } \
    T WaveMask##Name<T>(WaveMask mask, T value) { return WaveMulti##Name(value, uint4(mask, 0, 0, 0)); } \
    T WaveMaskPrefix##Name<T>(WaveMask mask, T value) { return WaveMultiPrefix##Name(value, uint4(mask, 0, 0, 0)); }
MULTI(Sum, before + value) MULTI(Product, before * value) MULTI(Min, min(before, value)) MULTI(Max, max(before, value))
MULTI(BitAnd, before & value) MULTI(BitOr, before | value) MULTI(BitXor, before ^ value)
uint WaveMultiPrefixCountBits(bool condition, uint4 partition) { return WaveMultiPrefixSum(uint(condition), partition); }

// A mask has a bit for each of the first 32 lanes. As in slangc, only the reductions above use it.
typealias WaveMask = uint;
WaveMask WaveGetActiveMask() { return WaveActiveBallot(true).x; }
WaveMask WaveGetConvergedMask() { return WaveActiveBallot(true).x; }
WaveMask WaveMaskBallot(WaveMask mask, bool condition) { return WaveActiveBallot(condition).x; }
WaveMask WaveMaskMatch<T>(WaveMask mask, T value) { return WaveMatch(value).x; }
bool WaveMaskIsFirstLane(WaveMask mask) { return WaveIsFirstLane(); }
bool WaveMaskAllTrue(WaveMask mask, bool condition) { return WaveActiveAllTrue(condition); }
bool WaveMaskAnyTrue(WaveMask mask, bool condition) { return WaveActiveAnyTrue(condition); }
bool WaveMaskAllEqual<T>(WaveMask mask, T value) { return WaveActiveAllEqual(value); }
uint WaveMaskCountBits(WaveMask mask, bool condition) { return WaveActiveCountBits(condition); }
uint WaveMaskPrefixCountBits(WaveMask mask, bool condition) { return WavePrefixCountBits(condition); }
T WaveMaskReadLaneFirst<T>(WaveMask mask, T value) { return WaveReadLaneFirst(value); }
T WaveMaskReadLaneAt<T>(WaveMask mask, T value, uint lane) { return WaveReadLaneAt(value, lane); }
T WaveMaskBroadcastLaneAt<T>(WaveMask mask, T value, uint lane) { return WaveReadLaneAt(value, lane); }
T WaveMaskShuffle<T>(WaveMask mask, T value, uint lane) { return WaveReadLaneAt(value, lane); }
void GroupMemoryBarrierWithWaveMaskSync(WaveMask mask) { GroupMemoryBarrierWithWaveSync(); }
void AllMemoryBarrierWithWaveMaskSync(WaveMask mask) { AllMemoryBarrierWithWaveSync(); }

// Masks of the lanes by comparison of their index with this lane's.
uint4 WaveGetLaneLtMask() { return __lanesBelow(WaveGetLaneIndex()); }
uint4 WaveGetLaneLeMask() { return __lanesBelow(WaveGetLaneIndex() + 1); }
uint4 WaveGetLaneEqMask() { return WaveGetLaneLeMask() ^ WaveGetLaneLtMask(); }
uint4 WaveGetLaneGeMask() { return __lanesBelow(WaveGetLaneCount()) ^ WaveGetLaneLtMask(); }
uint4 WaveGetLaneGtMask() { return __lanesBelow(WaveGetLaneCount()) ^ WaveGetLaneLeMask(); }

uint4 __lanesBelow(uint lane)
{
    let bits = clamp(int(lane) - int4(0, 32, 64, 96), 0, 32);
    return select(bits == 32, ~0u, (uint4(1) << (bits & 31)) - 1);
}
