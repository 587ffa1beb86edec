namespace Demo;

class Work {
    static long Fibonacci(int n) => n < 2 ? n : Fibonacci(n - 1) + Fibonacci(n - 2);

    static int Main() => Fibonacci(41) > 0 ? 0 : 1;
}
