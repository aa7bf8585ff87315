interface IStep { int apply(int x); }
extern struct Step : IStep;
int stepTwice(int x) { Step step; return step.apply(step.apply(x)); }
