import java.net.URI;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.util.Objects;

/** The parts of DATABASE_URL, which JDBC cannot read as it is. */
record Database(String host, int port, String name, String user, String password) {
    static Database fromEnvironment() {
        URI url = URI.create(System.getenv("DATABASE_URL"));
        String[] login = Objects.toString(url.getUserInfo(), System.getProperty("user.name")).split(":", 2);
        int port = url.getPort() < 0 ? 5432 : url.getPort();
        return new Database(url.getHost(), port, url.getPath().substring(1), login[0], login.length > 1 ? login[1] : "");
    }

    Connection connect() throws SQLException {
        String url = "jdbc:postgresql://" + host + ":" + port + "/" + name + "?reWriteBatchedInserts=true";
        return DriverManager.getConnection(url, user, password);
    }
}
