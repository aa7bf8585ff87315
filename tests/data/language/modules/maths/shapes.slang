module shapes;
public interface IShape { float area(); }
public struct Square : IShape { public float side; public float area() { return side * side; } }
public float totalArea<A : IShape, B : IShape>(A a, B b) { return a.area() + b.area(); }
public namespace geometry { public static const int SIDES = 4; }
