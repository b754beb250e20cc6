/** Makes the collector run, both on its own and on request. */
public class Garbage {
    static volatile byte[] kept;

    public static void main(String[] arguments) throws InterruptedException {
        for (int i = 0; i < 2000; i++)
            kept = new byte[100_000];
        for (int i = 0; i < 3; i++) {
            System.gc();
            Thread.sleep(1);
        }
    }
}
