import javax.tools.ToolProvider;

/** Runs javac over and over in one VM. Usage: java CompileLoop JAVAC_ARGUMENT... */
public class CompileLoop {
    public static void main(String[] args) {
        while (ToolProvider.getSystemJavaCompiler().run(null, null, null, args) == 0) continue;
        System.exit(1);
    }
}
