import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.RecordChangeEvent;
import io.debezium.engine.format.ChangeEventFormat;
import java.io.IOException;
import java.io.StringReader;
import java.sql.Connection;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.List;
import java.util.Properties;
import java.util.stream.LongStream;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;

/** Debezium's PostgreSQL connector in the embedded engine, with no Kafka and no serialisation. */
final class Debezium
        implements DebeziumEngine.ConnectorCallback, DebeziumEngine.ChangeConsumer<RecordChangeEvent<SourceRecord>> {
    private static final int KEYS = 1000;
    private static final int EACH_TRANSACTION = 100;
    private static final String SETTINGS = """
            name=bench
            topic.prefix=bench
            connector.class=io.debezium.connector.postgresql.PostgresConnector
            plugin.name=pgoutput
            publication.name=outbox
            publication.autocreate.mode=disabled
            snapshot.mode=no_data
            openlineage.integration.enabled=false
            offset.storage=org.apache.kafka.connect.storage.FileOffsetBackingStore
            offset.storage.file.filename=offsets.dat
            offset.flush.interval.ms=0
            max.batch.size=8192
            max.queue.size=32768
            poll.interval.ms=10
            """;

    private final long events;
    private final long[] nextOfKey = LongStream.range(0, KEYS).toArray();
    private volatile long began;
    private long handled;

    private Debezium(long events) {
        this.events = events;
    }

    public static void main(String[] args) throws IOException, SQLException {
        long events = Long.parseLong(args[1]);
        Database database = Database.fromEnvironment();
        write(database, events);
        Debezium relay = new Debezium(events);
        Runnable engine = DebeziumEngine.create(ChangeEventFormat.of(Connect.class))
                .using(settings(database))
                .using(relay)
                .using(Debezium::stoppedEarly)
                .notifying(relay)
                .build();
        engine.run();
    }

    /** The engine's own start, over a second, is not timed. */
    @Override
    public void taskStarted() {
        began = System.nanoTime();
    }

    @Override
    public void handleBatch(
            List<RecordChangeEvent<SourceRecord>> batch,
            DebeziumEngine.RecordCommitter<RecordChangeEvent<SourceRecord>> committer)
            throws InterruptedException {
        for (RecordChangeEvent<SourceRecord> event : batch) {
            Struct row = ((Struct) event.record().value()).getStruct("after");
            int key = row.getInt32("key");
            if (row.getInt64("seq") != nextOfKey[key]) {
                throw new IllegalStateException("out of order: " + row);
            }
            nextOfKey[key] += KEYS;
        }
        if (!batch.isEmpty()) {
            committer.markProcessed(batch.get(batch.size() - 1));
        }
        committer.markBatchFinished();
        handled += batch.size();
        if (handled == events) {
            System.out.println("\nRESULT {\"events/s\":" + events * 1e9 / (System.nanoTime() - began) + "}");
            Runtime.getRuntime().halt(0);
        }
    }

    private static void stoppedEarly(boolean cleanly, String message, Throwable cause) {
        new IllegalStateException(message, cause).printStackTrace();
        Runtime.getRuntime().halt(1);
    }

    /** The slot is named after the database, since its name holds for the whole server. */
    private static void write(Database database, long events) throws SQLException {
        try (Connection connection = database.connect(); Statement sql = connection.createStatement()) {
            sql.execute("create table outbox (seq bigint primary key, key int not null, payload text not null)");
            sql.execute("create publication outbox for table outbox with (publish = 'insert')");
            sql.execute("select pg_create_logical_replication_slot(current_database(), 'pgoutput')");
            for (long first = 0; first < events; first += EACH_TRANSACTION) {
                long last = Math.min(first + EACH_TRANSACTION, events) - 1;
                sql.execute("insert into outbox select n, n % " + KEYS + ", repeat('x', 200) from generate_series("
                        + first + ", " + last + ") n");
            }
            sql.execute("checkpoint");
        }
    }

    private static Properties settings(Database database) throws IOException {
        Properties settings = new Properties();
        settings.load(new StringReader(SETTINGS));
        settings.setProperty("database.hostname", database.host());
        settings.setProperty("database.port", Integer.toString(database.port()));
        settings.setProperty("database.user", database.user());
        settings.setProperty("database.password", database.password());
        settings.setProperty("database.dbname", database.name());
        settings.setProperty("slot.name", database.name());
        return settings;
    }
}
