StructuredBuffer<float> theirs;
__exported import deeper;
uniform float gain;
