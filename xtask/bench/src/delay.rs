//! A proxy that stands for the network between a program and its database.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

const PACKET_BYTES: usize = 64 * 1024;
/// As TCP's window does, this makes a sender wait for a slow reader.
const PACKETS_UNDER_WAY: usize = 64;

/// Gives an address that leads to `server`, with `round_trip` added to each, for as long as this process lives.
pub(crate) fn in_front_of(server: SocketAddr, round_trip: Duration) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || {
                let server = TcpStream::connect(server)?;
                thread::scope(|scope| {
                    scope.spawn(|| carry(&server, &client, round_trip / 2));
                    carry(&client, &server, round_trip / 2)
                })
            });
        }
    });
    Ok(address)
}

/// Reading goes on while earlier bytes wait, so the delay costs no bandwidth.
fn carry(mut from: &TcpStream, mut to: &TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (wire, arriving) = mpsc::sync_channel::<(Instant, Vec<u8>)>(PACKETS_UNDER_WAY);
    thread::scope(|scope| {
        scope.spawn(move || {
            let _ = arriving.into_iter().try_for_each(|(sent, packet)| {
                thread::sleep(delay.saturating_sub(sent.elapsed()));
                to.write_all(&packet)
            });
            to.shutdown(Shutdown::Both)
        });
        let mut buffer = vec![0; PACKET_BYTES];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && wire.send((Instant::now(), buffer[..length].to_vec())).is_ok()
        {}
        drop(wire);
    });
    Ok(())
}
