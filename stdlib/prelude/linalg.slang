// Cooperative matrices and tensor addressing.

enum CoopMatMatrixUse { MatrixA, MatrixB, MatrixAccumulator }
enum CoopMatMatrixLayout { RowMajor, ColumnMajor, Packed }
enum CoopMatClampMode { Undefined, Constant, ClampToEdge, Repeat, RepeatMirrored }

#define SHAPE let S : MemoryScope, let M : int, let N : int, let R : CoopMatMatrixUse
#define LAYOUT let layout : CoopMatMatrixLayout
#define WINDOW int row, int column, uint height, uint width

// A `source` or `destination` is a buffer, a pointer or an array in shared memory. Offsets and strides count its
// elements, and for a byte-address buffer the matrix's components.
extension<T, SHAPE> CoopMat<T, S, M, N, R>
{
    [mutating] void fill(T value) { this = This(value); }
    [mutating] void clear() { this = This(0); }
    [mutating] [__intrinsic(copy)] [__restated] void copyFrom(__CoopMat other);

    [__intrinsic(length)] static uint GetLength();
    [__intrinsic(coordinate)] uint2 GetCoordinate(uint index);
    int getCount() { return GetLength(); }
    static int GetRowCount() { return M; }
    static int GetColumnCount() { return N; }

    [__intrinsic(change_use)] __CoopMat convertUse<let use : CoopMatMatrixUse>();
    [__intrinsic(transpose)] __CoopMat Transpose();

    [__intrinsic(reduce, Row)] __CoopMat ReduceRow<let columns : int>(__Any combine);
    [__intrinsic(reduce, Column)] __CoopMat ReduceColumn<let rows : int>(__Any combine);
    [__intrinsic(reduce, RowAndColumn)] __CoopMat ReduceRowAndColumn<let rows : int, let columns : int>(__Any combine);
    [__intrinsic(reduce, "2x2")] __CoopMat Reduce2x2(__Any combine);
    [__intrinsic(map)] This MapElement(__Any function);

    // Lexicographic order over this invocation's elements, as in Slang.
    bool equals(This other) { return __compare(other, false, true); }
    bool lessThan(This other) { return __compare(other, true, false); }
    bool lessThanOrEquals(This other) { return __compare(other, true, true); }

    bool __compare(This other, bool ifLess, bool ifEqual)
    {
        for (uint i = 0; i < GetLength(); i++)
            if (this[i] != other[i])
                return ifLess && this[i] < other[i];
        return ifEqual;
    }

    [__intrinsic(matrix_load, plain)] [__restated]
    static This Load<LAYOUT>(__Any source, __Scalar element, __Scalar stride);
    [__intrinsic(matrix_load, at_pointer)] [__restated] static This Load<LAYOUT>(__Pointer source, __Scalar stride);
    [__intrinsic(matrix_load, coherent)] [__restated]
    static This LoadCoherent<LAYOUT>(__Any source, __Scalar element, __Scalar stride, MemoryScope scope);
    [__intrinsic(matrix_load, checked)] [__restated]
    static This LoadChecked<LAYOUT>(__Any source, __Scalar element, __Scalar stride, WINDOW);

    [__intrinsic(matrix_store, plain)] [__restated]
    void Store<LAYOUT>(__Any destination, __Scalar element, __Scalar stride);
    [__intrinsic(matrix_store, at_pointer)] [__restated] void Store<LAYOUT>(__Pointer destination, __Scalar stride);
    [__intrinsic(matrix_store, coherent)] [__restated]
    void StoreCoherent<LAYOUT>(__Any destination, __Scalar element, __Scalar stride, MemoryScope scope);
    [__intrinsic(matrix_store, checked)] [__restated]
    void StoreChecked<LAYOUT>(__Any destination, __Scalar element, __Scalar stride, WINDOW);

    [__intrinsic(mat_fill_checked)] static This FillChecked(T value, WINDOW);
    [__intrinsic(matrix_prefetch, plain)]
    static void Prefetch<LAYOUT, let cacheLevel : int = 0>(__Any source, __Scalar element, __Scalar stride);

    // The layout may be followed by a view and, for a load, a decoder.
    [__intrinsic(tensor_load)] [__restated]
    static This Load(__Any source, __Scalar element, __TensorLayout layout, __Rest viewAndDecoder);
    [__intrinsic(tensor_load)] [__restated]
    static This Load(__Any source, This clipped, __TensorLayout layout, __Rest viewAndDecoder);
    [__intrinsic(tensor_store, true)] [__restated]
    void Store(__Any destination, __Scalar element, __TensorLayout layout, __Rest view);
    [__intrinsic(tensor_store, false)] [__restated] void Store(__Any destination, __TensorLayout layout, __Rest view);
}

extension<T : __Tuple> T { [__intrinsic(map)] [__restated] __CoopMat MapElement(__Any function); }

[__intrinsic(multiply_add)] [__restated]
__CoopMat coopMatMulAdd<T : ICoopElement, let saturate : bool = false>(__CoopMat a, __CoopMat b, __CoopMat c);
[__intrinsic(multiply_add)] __CoopMat coopMatMulAdd(__CoopMat a, __CoopMat b, __CoopMat c);

[__intrinsic(matrix_load, plain, 5)] [__restated]
CoopMat<T, S, M, N, R> coopMatLoad<T : ICoopElement, SHAPE, LAYOUT>(__Any source, __Scalar element, __Scalar stride);
[__intrinsic(matrix_load, coherent, 5)] [__restated]
CoopMat<T, S, M, N, R> coopMatLoadCoherent<T : ICoopElement, SHAPE, LAYOUT>(
    __Any source, __Scalar element, __Scalar stride, MemoryScope scope);

#define SETTER(name) [__intrinsic(tensor_set, name)] T name(__Rest values);
extension<T : __TensorLayout> T { SETTER(Dimension) SETTER(Stride) SETTER(BlockSize) SETTER(Slice) SETTER(ClampValue) }
extension<T : __TensorView> T { SETTER(Dimension) SETTER(Stride) SETTER(Clip) }
