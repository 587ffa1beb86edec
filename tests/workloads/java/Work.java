package demo;

import java.io.InputStream;
import java.lang.management.ManagementFactory;
import java.lang.reflect.Method;
import java.util.function.LongUnaryOperator;

/** Usage: demo.Work MODE CPU_SECONDS [JNI_LIBRARY] */
public class Work {
    static volatile long sink;
    static long budget;

    static boolean hasTime() {
        return ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() < budget;
    }

    public static long spin(long rounds) {
        long value = rounds;
        for (long i = 0; i < rounds; i++) value = value * 31 + (value >>> 7); // line: spin
        return value;
    }

    static long inlined(long rounds) {
        return spin(rounds) + 1; // line: inlined
    }

    static long outer(long rounds) {
        return inlined(rounds) + 1; // line: outer
    }

    static long descend(int depth) {
        return depth == 0 ? spin(200_000) : descend(depth - 1) + 1;
    }

    static native long intoNative(long rounds);

    static long backInJava(long rounds) {
        return spin(rounds);
    }

    static long größe𝒳(long rounds) {
        return spin(rounds);
    }

    /** Each has a loop of its own, and is loaded anew again and again. */
    public static class Red {
        public static long run(long rounds) {
            long value = rounds;
            for (long i = 0; i < rounds; i++) value = value * 31 + (value >>> 7);
            return value;
        }
    }

    public static class Tan {
        public static long run(long rounds) {
            long value = rounds;
            for (long i = 0; i < rounds; i++) value = value * 33 + (value >>> 5);
            return value;
        }
    }

    static class Loader extends ClassLoader {
        Method load(String name) throws Exception {
            try (InputStream in = Work.class.getResourceAsStream("Work$" + name + ".class")) {
                byte[] bytes = in.readAllBytes();
                return defineClass(null, bytes, 0, bytes.length).getMethod("run", long.class);
            }
        }
    }

    static void callRed() throws Exception {
        sink = (Long) new Loader().load("Red").invoke(null, 30_000_000L);
    }

    static void callTan() throws Exception {
        sink = (Long) new Loader().load("Tan").invoke(null, 30_000_000L);
    }

    static void work(String mode) throws Exception {
        LongUnaryOperator lambda = rounds -> größe𝒳(rounds);
        int[] from = new int[50_000], to = new int[from.length];
        while (hasTime()) {
            switch (mode) {
                case "calls" -> {
                    for (int i = 0; i < 1000; i++) sink = outer(2000);
                }
                case "mixed" -> {
                    sink = intoNative(1_000_000);
                    sink = lambda.applyAsLong(1_000_000);
                    for (int i = 0; i < 5; i++) sink = descend(1000);
                    for (int i = 0; i < 200; i++) System.arraycopy(from, 0, to, 0, from.length);
                }
                case "reuse" -> {
                    callRed();
                    System.gc();
                    callTan();
                    System.gc();
                }
                default -> throw new IllegalArgumentException(mode);
            }
        }
    }

    public static void main(String[] args) throws Exception {
        if (args.length > 2) System.load(args[2]);
        budget = ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime();
        budget += (long) (Double.parseDouble(args[1]) * 1e9);
        work(args[0]);
    }
}
