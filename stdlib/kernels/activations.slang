// Activations, for use in epilogues.

float relu(float x) { return max(x, 0.0); }
float silu(float x) { return x / (1.0 + exp(-x)); }

// The tanh approximation, written with exp, which is accurate for large arguments on every driver.
float gelu(float x) { return x / (1.0 + exp(-1.59576912 * (x + 0.044715 * x * x * x))); }
