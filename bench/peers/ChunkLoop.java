import java.io.BufferedReader;
import java.io.IOException;
import java.io.Writer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.BatchUpdateException;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.LocalDate;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;

/** A stand-in, and not Spring Batch: the database traffic of its chunk loop, in bare JDBC. */
final class ChunkLoop {
    private static final int CHUNK = 1000;
    private static final String UNIQUE_VIOLATION = "23505";
    private static final Path INPUT = Path.of("rows.csv");
    private static final String TABLES = """
            create table payment (id bigint primary key, ref text not null unique, account text not null,
                amount bigint not null, currency text not null, value_date date not null);
            create table step_context (id int primary key, context text);
            create table step (id int primary key, version bigint, read_count bigint, skip_count bigint,
                updated timestamptz);
            insert into step_context values (1, '');
            insert into step values (1, 0, 0, 0, now())""";

    private final Connection connection;
    private final PreparedStatement insert;
    private final PreparedStatement saveContext;
    private final PreparedStatement saveStep;
    private long position;
    private long skipped;
    private long commits;

    private ChunkLoop(Connection connection) throws SQLException {
        this.connection = connection;
        connection.setAutoCommit(false);
        insert = connection.prepareStatement("insert into payment values (?, ?, ?, ?, ?, ?)");
        saveContext = connection.prepareStatement("update step_context set context = ? where id = 1");
        saveStep = connection.prepareStatement("""
                update step set version = version + 1, read_count = ?, skip_count = ?, updated = now()
                where id = 1 and version = ?""");
    }

    public static void main(String[] args) throws IOException, SQLException {
        boolean duplicates = args[0].equals("chunks-dup");
        long rows = Long.parseLong(args[1]);
        writeInput(rows, duplicates);
        try (Connection connection = Database.fromEnvironment().connect(); Statement sql = connection.createStatement()) {
            sql.execute(TABLES);
            ChunkLoop loop = new ChunkLoop(connection);
            long began = System.nanoTime();
            loop.load();
            double seconds = (System.nanoTime() - began) / 1e9;

            ResultSet count = sql.executeQuery("select count(*) from payment");
            count.next();
            if (loop.skipped != (duplicates ? rows / 100 : 0) || count.getLong(1) != rows - loop.skipped) {
                throw new AssertionError(count.getLong(1) + " rows written and " + loop.skipped + " skipped");
            }
            System.out.println("RESULT {\"rows/s\":" + rows / seconds + "}");
        }
    }

    /** The same rows as Recoup's own `load`. */
    private static void writeInput(long rows, boolean duplicates) throws IOException {
        try (Writer out = Files.newBufferedWriter(INPUT)) {
            for (long n = 0; n < rows; n++) {
                long reference = duplicates && n % 100 == 99 ? n - 50 : n;
                out.write(String.format(Locale.ROOT, "%d,TX%010d,ACC%07d,%d,EUR,2026-01-15\n",
                        n, reference * 2654435761L % (1L << 32), n % 100_000, 100 + n % 999_900));
            }
        }
    }

    private void load() throws IOException, SQLException {
        try (BufferedReader in = Files.newBufferedReader(INPUT)) {
            List<String[]> chunk = new ArrayList<>();
            for (String line = in.readLine(); line != null; line = in.readLine()) {
                chunk.add(line.split(","));
                if (chunk.size() == CHUNK) {
                    writeOrScan(chunk);
                    chunk.clear();
                }
            }
            if (!chunk.isEmpty()) {
                writeOrScan(chunk);
            }
        }
    }

    /** The fault-tolerant scan: a chunk that fails is written again, one item to a transaction. */
    private void writeOrScan(List<String[]> chunk) throws SQLException {
        if (write(chunk)) {
            return;
        }
        for (int at = 0; at < chunk.size(); at++) {
            if (!write(chunk.subList(at, at + 1))) {
                skipped++;
                position++;
            }
        }
    }

    /** Commits the items with a checkpoint, unless one is a duplicate. */
    private boolean write(List<String[]> items) throws SQLException {
        for (String[] fields : items) {
            insert.setLong(1, Long.parseLong(fields[0]));
            insert.setString(2, fields[1]);
            insert.setString(3, fields[2]);
            insert.setLong(4, Long.parseLong(fields[3]));
            insert.setString(5, fields[4]);
            insert.setObject(6, LocalDate.parse(fields[5]));
            insert.addBatch();
        }
        try {
            insert.executeBatch();
        } catch (BatchUpdateException error) {
            if (!UNIQUE_VIOLATION.equals(error.getSQLState())) {
                throw error;
            }
            connection.rollback();
            return false;
        }
        position += items.size();
        saveContext.setString(1, "{\"read.count\":" + position + "}");
        saveContext.executeUpdate();
        saveStep.setLong(1, position);
        saveStep.setLong(2, skipped);
        saveStep.setLong(3, commits++);
        if (saveStep.executeUpdate() != 1) {
            throw new AssertionError("the step's version is stale");
        }
        connection.commit();
        return true;
    }
}
