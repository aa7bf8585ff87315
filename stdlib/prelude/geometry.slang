// Vectors and small matrices.

#define FLOAT T : __BuiltinFloatingPointType
#define NUMBER T : __BuiltinArithmeticType
#define EACH(i, count) [ForceUnroll] for (int i = 0; i < count; i++)

T dot<NUMBER>(T a, T b) { return a * b; }

T dot<NUMBER, let N : int>(vector<T, N> a, vector<T, N> b)
{
    let p = a * b;
    if (N == 1) return p[0];
    if (N == 2) return p[0] + p[1];
    if (N == 3) return p[0] + p[1] + p[2];
    return p[0] + p[1] + p[2] + p[3];
}

T length<FLOAT>(T x) { return abs(x); }
T length<FLOAT, let N : int>(vector<T, N> x) { return sqrt(dot(x, x)); }
T distance<FLOAT>(T a, T b) { return abs(a - b); }
T distance<FLOAT, let N : int>(vector<T, N> a, vector<T, N> b) { return length(a - b); }
T normalize<T : IFloat>(T x) { return x / length(x); }
vector<T, 3> cross<NUMBER>(vector<T, 3> a, vector<T, 3> b) { return a.yzx * b.zxy - a.zxy * b.yzx; }

vector<T, N> reflect<FLOAT, let N : int>(vector<T, N> incident, vector<T, N> normal)
{
    return incident - T(2) * dot(normal, incident) * normal;
}

vector<T, N> refract<FLOAT, let N : int>(vector<T, N> incident, vector<T, N> normal, T ratio)
{
    let cosine = dot(normal, incident);
    let k = T(1) - ratio * ratio * (T(1) - cosine * cosine);
    return k < T(0) ? vector<T, N>(0) : ratio * incident - (ratio * cosine + sqrt(k)) * normal;
}

vector<T, N> faceforward<FLOAT, let N : int>(vector<T, N> normal, vector<T, N> incident, vector<T, N> reference)
{
    return dot(reference, incident) < T(0) ? normal : -normal;
}

T mul<NUMBER>(T a, T b) { return a * b; }
vector<T, N> mul<NUMBER, let N : int>(vector<T, N> a, T b) { return a * b; }
vector<T, N> mul<NUMBER, let N : int>(T a, vector<T, N> b) { return a * b; }
matrix<T, R, C> mul<NUMBER, let R : int, let C : int>(matrix<T, R, C> a, T b) { return a * b; }
matrix<T, R, C> mul<NUMBER, let R : int, let C : int>(T a, matrix<T, R, C> b) { return a * b; }
T mul<NUMBER, let N : int>(vector<T, N> a, vector<T, N> b) { return dot(a, b); }

vector<T, R> mul<NUMBER, let R : int, let C : int>(matrix<T, R, C> a, vector<T, C> b)
{
    vector<T, R> result = T(0);
    EACH(r, R) result[r] = dot(a[r], b);
    return result;
}

vector<T, C> mul<NUMBER, let R : int, let C : int>(vector<T, R> a, matrix<T, R, C> b)
{
    var result = a[0] * b[0];
    EACH(r, R - 1) result += a[r + 1] * b[r + 1];
    return result;
}

matrix<T, R, C> mul<NUMBER, let R : int, let K : int, let C : int>(matrix<T, R, K> a, matrix<T, K, C> b)
{
    matrix<T, R, C> result = T(0);
    EACH(r, R) result[r] = mul<T, K, C>(a[r], b);
    return result;
}

matrix<T, C, R> transpose<T, let R : int, let C : int>(matrix<T, R, C> x)
{
    matrix<T, C, R> result = T(0);
    EACH(r, R) EACH(c, C) result[c][r] = x[r][c];
    return result;
}

T determinant<NUMBER>(matrix<T, 1, 1> m) { return m._11; }
T determinant<NUMBER>(matrix<T, 2, 2> m) { return m._11 * m._22 - m._12 * m._21; }
T determinant<NUMBER>(matrix<T, 3, 3> m) { return dot(m[0], cross(m[1], m[2])); }

T determinant<NUMBER>(matrix<T, 4, 4> m)
{
#define MINOR(columns) determinant(matrix<T, 3, 3>(m[1].columns, m[2].columns, m[3].columns))
    return m._11 * MINOR(yzw) - m._12 * MINOR(xzw) + m._13 * MINOR(xyw) - m._14 * MINOR(xyz);
}
