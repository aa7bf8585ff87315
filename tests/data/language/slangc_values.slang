//// static locals are initialised on first use
static int counter = 0;
int incrementCounter() { return ++counter; }
int countFrom(int first) { static int value = first; return value++; }
int countCalls<T>() { static int callCount = 0; return ++callCount; }
int cacheCounter() { static const int cached = incrementCounter(); return cached; }
struct Sequence<let first : int> { static int getNext() { static int value = first; return value++; } };
int sumInLoop() { int sum = 0; for (int i = 3; i < 6; i++) { static int first = i; sum += first; } return sum; }
void test()
{
    EXPECT(countFrom(4 * one), 4); EXPECT(countFrom(9), 5); EXPECT(sumInLoop(), 9);
    EXPECT(countCalls<int>(), 1); EXPECT(countCalls<int>(), 2); EXPECT(countCalls<float>(), 1);
    EXPECT(Sequence<1>.getNext(), 1); EXPECT(Sequence<5>.getNext(), 5); EXPECT(Sequence<1>.getNext(), 2);
    EXPECT(incrementCounter(), 1); EXPECT(cacheCounter(), 2); EXPECT(cacheCounter(), 2);
}
//// inout aliases a variable, and copies a component of one
static int global = 1;
static int globals[2] = { 1, 1 };
void addToBoth(inout int a, inout int b) { a += 1; b += 10; }
[ForceInline] void addToBothInline(inout int a, inout int b) { a += 1; b += 10; }
void setBoth(out int a, out int b) { b = 2; a = 1; }
int writeThenRead(inout int target) { target = 50; return global + globals[0]; }
void forwardElement(inout int values[2]) { addToBoth(values[0], values[0]); }
void addToBothInBuffer(inout double a, inout double b) { a += 1; b += 10; }
void test()
{
    int x = one; addToBoth(x, x); EXPECT(x, 12); setBoth(x, x); EXPECT(x, 1);
    EXPECT(writeThenRead(global), 51); EXPECT(writeThenRead(globals[0]), 51);
    int values[2] = {}; addToBoth(values[0], values[0]); EXPECT(values[0], 10);
    addToBothInline(values[1], values[1]); EXPECT(values[1], 11);
    forwardElement(values); EXPECT(values[0], 21);
    uint converted = 0; addToBoth(converted, converted); EXPECT(converted, 1);
    addToBothInBuffer(observed[997], observed[997]); EXPECT(observed[997], 11); observed[997] = 0;
}
//// braces prefer a value for each field or row
struct Box { int2 corner; int2 size; };
struct Tagged : Box { int tag; };
int encodeBox(Box box) { return box.corner.x * 1000 + box.corner.y * 100 + box.size.x * 10 + box.size.y; }
void test()
{
    EXPECT(encodeBox({ 7, 3 }), 7733); EXPECT(encodeBox({ 7 }), 7700); EXPECT(encodeBox({ int2(1, 2), 3 }), 1233);
    Box flattened = { 1, 2, 3 }; EXPECT(encodeBox(flattened), 1230);
    Tagged tagged = { 1, 2, 3 }; EXPECT(tagged.size.y * 10 + tagged.tag, 23);
    int2x2 rows = { 5, 6 }; EXPECT(rows[0][1] * 10 + rows[1][1], 56);
    int4 halves = { 1, int2(2, 3) }; EXPECT(halves.y * 10 + halves.w, 13);
    Tagged braced = { { 1, 2 }, 3 }; EXPECT(braced.size.y, 3); int2x2 splat = { { 7 } }; EXPECT(splat[1][1], 7);
    int2 elements[2] = { 1, 2 }; EXPECT(elements[0].y, 2);
}
//// the implicit constructor skips private and const fields
struct Settings { int first = 1; private int hidden = 2; const int fixed = 3; int last = 4; };
public struct Exported { int hidden = 2; public int last = 4; };
void test() { Settings settings = { 5, 6 }; EXPECT(settings.last, 6); EXPECT(Exported(7).last, 7); }
//// dependent types in tuples, nested structs and built-in interfaces
interface ISource<T> { T read(); int measure<U>(U value); };
struct Source : ISource<int>
{
    int read() { return 0; }
    int measure<U>(U value) { return sizeof(U); }
    int measure(int value) { return 99; }
};
int classify(int x) { return 1; }
int classify<T>(T x) { return 2; }
struct Outer<T> { struct Inner { T value; }; Inner inner; int classifyInner() { return classify(inner.value); } };
void checkTypes<T, S : ISource<T>>(Tuple<T, int> pair, IFunc<T> produce, IArray<T> items, S source)
{
    EXPECT(classify(pair._0), 2); EXPECT(classify(pair._1), 1); EXPECT(classify(produce()), 2);
    EXPECT(classify(items[0]), 2); EXPECT(classify(source.read()), 2); EXPECT(source.measure(1), 4);
}
void test()
{
    int items[2] = {}; checkTypes<int, Source>(makeTuple(1, 1), () => 1, items, Source());
    Outer<int> outer = { { 1 } }; EXPECT(outer.classifyInner(), 2);
}
//// empty braces and default constructors
struct Constructed { int value; __init() { value = 5; } };
struct Defaulted { int value = 3; int other; };
struct Holder<T> { T item; int count; };
T createEmpty<T>() { return {}; }
void test()
{
    Constructed single = {}; EXPECT(single.value, 5);
    Constructed padded[2] = { {} }; EXPECT(padded[0].value, 5); EXPECT(padded[1].value, 0);
    Defaulted defaults[2] = {}; EXPECT(defaults[1].value, 3);
    EXPECT(Defaulted(0).value, 0); EXPECT(((Defaulted)0).value, 3);
    EXPECT(createEmpty<Constructed>().value, 0); EXPECT(createEmpty<Defaulted>().value, 0);
    Holder<Defaulted> holder = {}; EXPECT(holder.item.value, 0);
}
//// constructors that return or copy
struct Range
{
    int first, last;
    __init(int start, int end) { first = start; last = end; }
    __init(int length) { first = 77; last = 0; if (length > 0) return Range(1, length); defer first = 78; return; }
    __init(Range other) { first = other.first + 1; last = other.last; }
};
void test() { EXPECT(Range(5 * one).first, 1); EXPECT(Range(-one).first, 77); Range copy = { Range(1, 2) }; EXPECT(copy.first, 2); }
//// an extension's constructor competes with the implicit one
struct Pair { int first = 5; int second = 6; };
extension Pair { __init(float x) { first = 9; } };
void test() { EXPECT(Pair(1.0).first, 9); EXPECT(Pair(1).first, 1); EXPECT(Pair(1, 2).second, 2); }
//// optionals in braces and conversions
struct Pair { int first; int second; };
void test()
{
    Optional<int> zero = { 0 }; EXPECT(zero.hasValue, true); EXPECT(Optional<int>(0).hasValue, true);
    Optional<Pair> pair = { { 1, 2 } }; EXPECT(pair.hasValue, true); EXPECT(pair.value.second, 2);
    Optional<int> empty = {}; Optional<float> converted = empty; EXPECT(converted.hasValue, false);
}
//// defer sees the names at its declaration
void test()
{
    int x = one, result = 0;
    { defer result = x; int x = 5; }
    EXPECT(result, 1);
    { defer defer defer result = 7; result = 2; }
    EXPECT(result, 7);
}
//// packs are split evenly unless forwarded
struct Zip<each Keys, each Values> { static int countKeys() { return countof(Keys); } };
int countFirst<each A, each B>(expand each A a, expand each B b) { return countof(A); }
int forwardPacks<each A, each B>(Tuple<A> a, Tuple<B> b) { return Zip<A, B>.countKeys(); }
void test() { EXPECT(countFirst(1, 2, 3, 4), 2); EXPECT(forwardPacks(makeTuple(1), makeTuple(1, 2, 3)), 1); }
//// literals
void test()
{
    EXPECT(-9223372036854775808ll < 0, true); EXPECT(sizeof(-2147483648), 4); EXPECT(sizeof(-(2147483648)), 8);
    EXPECT('\a' + '\b' + '\f' + '\v', 38); EXPECT('\x41' + '\101', 130); EXPECT('a' - 'b' > 0, true);
    EXPECT(asuint(7.038531e-26), 0x15AE43FD);
    EXPECT(asuint(0x1.00000100000000001p0), 0x3F800001); // slangc rounds this one twice
    EXPECT(asuint(1.000000059604644775390625), 0x3F800000); EXPECT(~(one > 0), false);
    EXPECT(__HLSL__, 0); EXPECT(__HLSL_VERSION, 2018);
}
//// sizeof
struct Flags { bool first; int count; bool last; };
struct Particle { float4 position; float mass; };
int measureType<T>() { return sizeof(T); }
struct Emitter { Particle particle; float rate; };
void test()
{
    EXPECT(sizeof(bool), 1); EXPECT(alignof(bool3), 1); EXPECT(sizeof(Flags), 9); EXPECT(sizeof(Optional<int>), 8);
    EXPECT(measureType<Flags>(), 12);
    EXPECT(sizeof(bool, Std430DataLayout), 4); EXPECT(sizeof(Emitter, Std430DataLayout), 36);
    EXPECT(sizeof(Particle, Std140DataLayout), 32); EXPECT(sizeof(float2x3, Std430DataLayout), 28);
}
//// evaluation order
struct Counter { int value; int addTo(int other) { return value * 100 + other; } };
struct Offset { int stored; property int value { get { return stored; } set { stored = newValue + 1; } } };
struct Bits { uint low : 3; };
int addTen(inout int value) { value += 10; return value; }
void test()
{
    Counter counter = { one }; EXPECT(counter.addTo(addTen(counter.value)), 111);
    Offset offset = { 0 }; EXPECT((offset.value = 5), 6);
    Bits bits = {}; EXPECT((bits.low = 9), 1);
}
//// parenthesised callees
int joinDigits(int tens, int ones = 0) { return tens * 10 + ones; }
int2 createPair(int first) { return int2(first, 5); }
int getSeven() { return 7; }
void test() { EXPECT((joinDigits)((3, 4)), 40); EXPECT((createPair)(one).y, 5); EXPECT((getSeven)(), 7); }
//// conversion costs
int selectShape(float2 x) { return 1; }
int selectShape(double x) { return 2; }
int selectKind(uint x) { return 1; }
int selectKind(float x) { return 2; }
void test() { EXPECT(selectShape(one), 2); EXPECT(selectShape(1.0), 1); EXPECT(selectKind(true), 1); }
//// overloads in a generic see only the constraints
interface IItem { associatedtype Key; Key getKey(); };
struct Item : IItem { typealias Key = int; int getKey() { return 0; } };
struct Box<T> { T item; int count; T getItem() { return item; } };
int classify(int x) { return 1; }
int classify(Item x) { return 2; }
int classify<T>(T x) { return 3; }
int classifyLength(int3 x) { return 1; }
int classifyLength<let N : int>(vector<int, N> x) { return 2; }
T forwardValue<T>(T x) { return x; }
void checkOverloads<T : IItem, let N : int>(T item, vector<int, N> values)
{
    Box<T> box = { item, 1 };
    let copy = forwardValue(item);
    EXPECT(classify(item), 3); EXPECT(classify(item.getKey()), 3); EXPECT(classify(copy), 3);
    EXPECT(classify(box.getItem()), 3); EXPECT(classify(box.count), 1); EXPECT(classify(N), 1);
    EXPECT(classifyLength(values), 2);
}
void test() { Item item = {}; checkOverloads(item, int3(1)); EXPECT(classify(item), 2); IItem erased = item; EXPECT(classify(erased), 3); }
//// members in a generic go through the requirement
interface IScaler { __init(float seed); float getFactor(); int scale(float x); int getOffset(int offset = 1); };
struct Scaler : IScaler
{
    int state;
    __init(float seed) { state = 1; }
    __init(int seed) { state = 2; }
    int getFactor() { return 3; }
    int scale(float x) { return state; }
    int scale(int x) { return -1; }
    int getOffset(int offset = 2) { return offset; }
    int getPrice() { return 5; }
};
extension<T : IScaler> T { int getPrice() { return 6; } property int rank { get { return 1; } } };
extension Scaler { property int rank { get { return 2; } } };
void checkMembers<T : IScaler>()
{
    T scaler = T(1);
    EXPECT(scaler.scale(1), 1); EXPECT(scaler.getFactor() / 2, 1.5); EXPECT(scaler.getOffset(), 1);
    EXPECT(scaler.getPrice(), 6); EXPECT(scaler.rank, 1);
}
void test() { checkMembers<Scaler>(); EXPECT(Scaler(1).getPrice(), 5); }
//// a generic extension overrides a default method
interface IMarked { };
interface IRanked { int getRank() { return 1; } };
interface IScored { int getScore(); };
struct Item : IMarked { };
extension<T : IRanked> T : IScored { int getScore() { return 10 * getRank(); } };
extension<T : IMarked> T : IRanked { override int getRank() { return 3; } };
void test() { Item item = {}; EXPECT(item.getRank(), 3); EXPECT(item.getScore(), 30); }
//// ranking against the library, packs and implicit constructors
T clamp<T>(T x, T low, T high) { return low; }
int countValues<each T>(expand each T values) { return 1; }
int countValues<T>(T value) { return 2; }
struct Wrapper { int value; __implicit_conversion(200) __init(int x) { value = x; } };
int selectKind(Wrapper x) { return 1; }
int selectKind(float x) { return 2; }
void test() { EXPECT(clamp(5, 0, 9), 5); EXPECT(countValues(1), 2); EXPECT(selectKind(one), 1); }
//// operators on enums
enum Colour { Red, Green };
int operator+(int a, Colour b) { return 50; }
int operator-(Colour a) { return 51; }
void test() { EXPECT(one + Colour.Green, 50); EXPECT(-Colour.Green, 51); }
//// preprocessor conditions and line numbers
#if true
static const int branch = 1;
#else
static const int branch = 2;
#endif
#line 100
static const int lineNumber = __LINE__;
void test() { EXPECT(branch, 2); EXPECT(lineNumber, 100); }
//// operators and extensions in a generic
struct Key : IComparable
{
    int value;
    bool equals(Key other) { return true; }
    bool lessThan(Key other) { return true; }
    bool lessThanOrEquals(Key other) { return true; }
};
bool operator<(Key a, Key b) { return false; }
bool isLess<T : IComparable>(T a, T b) { return a < b; }
struct Box<T> { };
extension<T> Box<T> { int getRank() { return 1; } };
extension Box<int> { int getRank() { return 2; } };
int getRankOf<T>(Box<T> box) { return box.getRank(); }
void test()
{
    Key key = { 1 }; EXPECT(isLess(key, key), true); EXPECT(key < key, false);
    Box<int> box = {}; EXPECT(box.getRank(), 2); EXPECT(getRankOf(box), 1);
}
