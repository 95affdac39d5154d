import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.LongAdder;

/** Counts one round of the benchmark and times its last three quarters. The twin of bench/workers/meter.ts. */
class BenchMeter {
    private static final OperatingSystemMXBean SYSTEM = (OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();

    final CompletableFuture<Void> done = new CompletableFuture<>();
    private final long total;
    private final long untimed;
    private final AtomicLong count = new AtomicLong();
    private final LongAdder checksum = new LongAdder();
    private volatile long startNanos, startCpu, endNanos, endCpu;

    BenchMeter(long total) {
        this.total = total;
        untimed = Math.max(1, total / 4);
    }

    static long cpuNanos() {
        return SYSTEM.getProcessCpuTime();
    }

    /** Touches all three parts, yet is cheap enough not to hide the client's own cost. */
    static long checksum(byte[] body, String tags, String key) {
        return body.length + (body[0] & 255) + (body[body.length >> 1] & 255) + (body[body.length - 1] & 255)
            + tags.length() + tags.charAt(0) + key.length() + key.charAt(key.length() - 1) * key.charAt(key.length() - 2);
    }

    void add(long messageChecksum) {
        checksum.add(messageChecksum);
        long seen = count.incrementAndGet();
        if (seen == untimed) {
            startCpu = cpuNanos();
            startNanos = System.nanoTime();
        } else if (seen == total) {
            endNanos = System.nanoTime();
            endCpu = cpuNanos();
            done.complete(null);
        }
    }

    /** Call it once the client has shut down, so that a message too many shows in the count. */
    Map<String, Object> tally() {
        return new HashMap<>(Map.of("count", count.get(), "checksum", checksum.sum()));
    }

    Map<String, Object> result() {
        Map<String, Object> result = tally();
        result.put("rate", (total - untimed) * 1e9 / (endNanos - startNanos));
        result.put("cpuUs", (endCpu - startCpu) / 1e3 / (total - untimed));
        return result;
    }
}
