StructuredBuffer<float> deepest;
