// Generics and interfaces: one layer, Y = activation(X * W), and an entry point for each activation.
// Each use is compiled on its own, so the interface costs nothing when the kernel runs.
// Sizes are multiples of TILE. Dispatch (outputs / TILE, rows / TILE) groups.

using namespace linalg;

#ifndef TILE
#define TILE 16
#endif
#ifndef SUBGROUP
#define SUBGROUP 32
#endif

interface IActivation
{
    float apply(float x);
}

struct Tanh : IActivation
{
    float apply(float x) { return tanh(x); }
}

struct LeakyRelu : IActivation
{
    float slope;
    float apply(float x) { return x > 0.0 ? x : slope * x; }
}

struct Layer<T : ICoopElement, let size : int>
{
    typealias Left = CoopMat<T, MemoryScope.Subgroup, size, size, CoopMatMatrixUse.MatrixA>;
    typealias Right = CoopMat<T, MemoryScope.Subgroup, size, size, CoopMatMatrixUse.MatrixB>;
    typealias Sum = CoopMat<float, MemoryScope.Subgroup, size, size, CoopMatMatrixUse.MatrixAccumulator>;

    uint inputs;
    uint outputs;

    void run<Activation : IActivation>(
        StructuredBuffer<T> x, StructuredBuffer<T> w, RWStructuredBuffer<float> y, uint2 group, Activation activation)
    {
        let corner = group * size;
        var sum = Sum(0.0);
        for (uint k = 0; k < inputs; k += size)
        {
            let left = Left.Load<CoopMatMatrixLayout.RowMajor>(x, corner.y * inputs + k, inputs);
            let right = Right.Load<CoopMatMatrixLayout.RowMajor>(w, k * outputs + corner.x, outputs);
            sum = coopMatMulAdd<float, false>(left, right, sum);
        }
        for (uint i = 0; i < sum.GetLength(); i++)
            sum[i] = activation.apply(sum[i]);
        sum.Store<CoopMatMatrixLayout.RowMajor>(y, corner.y * outputs + corner.x, outputs);
    }
}

StructuredBuffer<half> X;    // [rows][inputs]
StructuredBuffer<half> W;    // [inputs][outputs]
RWStructuredBuffer<float> Y; // [rows][outputs]

[numthreads(SUBGROUP, 1, 1)]
void main(uint3 group : SV_GroupID, uniform Layer<half, TILE> layer)
{
    Tanh activation = {};
    layer.run(X, W, Y, group.xy, activation);
}

[numthreads(SUBGROUP, 1, 1)]
void leaky(uint3 group : SV_GroupID, uniform Layer<half, TILE> layer, uniform LeakyRelu activation)
{
    layer.run(X, W, Y, group.xy, activation);
}
