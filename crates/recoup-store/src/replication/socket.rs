//! A socket to PostgreSQL, with the TLS that sqlx would use for the same URL.
//!
//! The TLS of pgwire-replication would install `ring` as the process's provider, and trust other roots than the pool.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_util::FutureExt;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx_core::{
    Url,
    net::{
        self, Socket, SocketIntoBox,
        tls::{self, CertificateInput, TlsConfig},
    },
};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

/// One of sqlx's sockets, as tokio reads and writes it.
pub(super) struct Wire(Box<dyn Socket>);

/// `url` holds the settings for which `options` has no getter.
pub(super) async fn connect(options: &PgConnectOptions, url: &Url) -> sqlx::Result<Wire> {
    let setting = |name: &str| url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned());
    let (host, port, mode) = (options.get_host().trim_matches(['[', ']']), options.get_port(), options.get_ssl_mode());
    let folder = options.get_socket().cloned().or_else(|| host.starts_with('/').then(|| host.into()));
    let mut wire = Wire(match folder {
        Some(folder) => net::connect_uds(folder.join(format!(".s.PGSQL.{port}")), SocketIntoBox).await?,
        None => {
            let socket = tokio::net::TcpStream::connect((setting("hostaddr").as_deref().unwrap_or(host), port)).await?;
            socket.set_nodelay(true)?;
            Box::new(socket)
        }
    });
    if matches!(mode, PgSslMode::Disable | PgSslMode::Allow) {
        return Ok(wire);
    }
    pgwire_replication::protocol::framing::write_ssl_request(&mut wire).await.map_err(io::Error::other)?;
    match wire.read_u8().await? {
        b'S' => {}
        b'N' if matches!(mode, PgSslMode::Prefer) => return Ok(wire),
        _ => return Err(sqlx::Error::Tls("server does not support TLS".into())),
    }
    let [root, certificate, key] = ["sslrootcert", "sslcert", "sslkey"].map(|name| {
        setting(name).map(|value| match value.strip_prefix("file: ") {
            Some(path) => CertificateInput::File(path.into()),
            None => CertificateInput::Inline(value.into_bytes()),
        })
    });
    let config = TlsConfig {
        accept_invalid_certs: !matches!(mode, PgSslMode::VerifyCa | PgSslMode::VerifyFull),
        accept_invalid_hostnames: !matches!(mode, PgSslMode::VerifyFull),
        root_cert_path: root.as_ref(),
        client_cert_path: certificate.as_ref(),
        client_key_path: key.as_ref(),
    };
    let connector = tls::connector(config).await?;
    // Unless it is boxed, the compiler cannot tell that the future is `Send`.
    tls::handshake(wire.0, host, &connector, SocketIntoBox).boxed().await.map(Wire)
}

impl AsyncRead for Wire {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        loop {
            match self.0.try_read(&mut buffer.initialize_unfilled()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => ready!(self.0.poll_read_ready(cx))?,
                read => return Poll::Ready(read.map(|length| buffer.advance(length))),
            }
        }
    }
}

impl AsyncWrite for Wire {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            match self.0.try_write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => ready!(self.0.poll_write_ready(cx))?,
                written => return Poll::Ready(written),
            }
        }
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.poll_shutdown(cx)
    }
}
