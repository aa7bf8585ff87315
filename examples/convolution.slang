// A convolutional layer from the library, with any filter size, stride, padding and dilation.
// Dispatch (ceil(shape.filters / 64), ceil(output pixels of all images / 64)) groups.

import kernels;

StructuredBuffer<half> images;  // [images][y][x][channels]
StructuredBuffer<half> weights; // [y][x][channels][filters]
StructuredBuffer<float> bias;
RWStructuredBuffer<float> features; // [images][y][x][filters]

[numthreads(128, 1, 1)]
void main(uint3 group : SV_GroupID, uniform ConvolutionShape shape)
{
    convolve(images, weights, features, shape, group.xy, (uint pixel, uint filter, float sum) => sum + bias[filter]);
}
