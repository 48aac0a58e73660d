//! A proxy that cuts a PostgreSQL or MySQL connection at a chosen message.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

/// The tags of Parse, Bind, Describe, Execute, Close and CopyData: a client sends more before it awaits a reply.
const MORE_FOLLOWS: &[u8] = b"PBDECd";

/// A plain-text proxy on 127.0.0.1 in front of the server. Dropping it closes its connections.
///
/// A cut happens once, at the `nth` (from 1) client message that contains the needle, counted over all connections
/// from the call. The text of a prepared statement is sent only when it is prepared: to cut where one is executed,
/// look for one of its parameters, or use [`Proxy::cut_after_executing`].
#[derive(Debug)]
pub struct Proxy {
    url: String,
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Debug, Default)]
struct Shared(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    traps: Vec<Trap>,
    cuts: usize,
    clients: HashMap<usize, Arc<TcpStream>>,
    closed: bool,
}

#[derive(Debug)]
struct Trap {
    needle: Vec<u8>,
    within: Within,
    matches_left: usize,
    cut: Cut,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Cut {
    Before,
    After,
}

/// Where a needle is looked for.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Within {
    Message,
    /// The prepared statement that the message binds.
    Statement,
}

#[derive(Clone, Copy)]
struct Target {
    address: SocketAddr,
    is_mysql: bool,
}

impl Proxy {
    /// Starts a proxy for a URL such as `postgres://user@127.0.0.1:5432/name`.
    pub fn start(url: &str) -> Self {
        let authority = url.split(['/', '?']).nth(2).unwrap_or_default();
        let server = authority.rsplit('@').next().unwrap_or_default();
        let target: SocketAddr = server.parse().expect("the URL gives the server's IP address and port");
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port on 127.0.0.1");
        let address = listener.local_addr().expect("a listener has an address");
        let joint = if url.contains('?') { '&' } else { '?' };
        let is_mysql = url.starts_with("mysql");
        let plain = if is_mysql { "disabled" } else { "disable" };
        let url = format!("{}{joint}sslmode={plain}", url.replacen(server, &address.to_string(), 1));
        let shared = Arc::new(Shared::default());
        let proxy = Self { url, address, shared: shared.clone() };
        thread::spawn(move || accept(&listener, Target { address: target, is_mysql }, &shared));
        proxy
    }

    /// The URL of the same database through the proxy.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// Lets the server finish acting on the message, then closes the connection without passing on the reply.
    pub fn cut_after(&self, needle: &[u8], nth: usize) {
        self.set_trap(needle, Within::Message, nth, Cut::After);
    }

    /// As [`Proxy::cut_after`], where PostgreSQL executes a prepared statement whose text contains the needle.
    pub fn cut_after_executing(&self, needle: &[u8], nth: usize) {
        self.set_trap(needle, Within::Statement, nth, Cut::After);
    }

    /// Closes the connection, and the server never sees the message.
    pub fn cut_before(&self, needle: &[u8], nth: usize) {
        self.set_trap(needle, Within::Message, nth, Cut::Before);
    }

    /// Calls off the cuts that have not happened.
    pub fn disarm(&self) {
        self.shared.lock().traps.clear();
    }

    /// How many connections have been cut.
    pub fn cuts(&self) -> usize {
        self.shared.lock().cuts
    }

    fn set_trap(&self, needle: &[u8], within: Within, nth: usize, cut: Cut) {
        assert!(nth > 0 && !needle.is_empty(), "a cut needs a needle, and `nth` counts from 1");
        self.shared.lock().traps.push(Trap { needle: needle.to_vec(), within, matches_left: nth, cut });
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let mut state = self.shared.lock();
        state.closed = true;
        for client in state.clients.values() {
            let _ = client.shutdown(Shutdown::Both);
        }
        drop(state);
        // Wakes the thread that accepts, so that it sees `closed`.
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("nothing panics under the lock")
    }

    /// Counts `message` against every trap, and gives the cut of one that it springs.
    fn spring(&self, message: &[u8], statement: &[u8]) -> Option<Cut> {
        let mut state = self.lock();
        let mut sprung = None;
        state.traps.retain_mut(|trap| {
            let text = if trap.within == Within::Message { message } else { statement };
            trap.matches_left -= usize::from(text.windows(trap.needle.len()).any(|bytes| bytes == trap.needle));
            if trap.matches_left == 0 {
                sprung = Some(trap.cut);
            }
            trap.matches_left > 0
        });
        state.cuts += usize::from(sprung.is_some());
        sprung
    }
}

fn accept(listener: &TcpListener, target: Target, shared: &Arc<Shared>) {
    for (id, client) in listener.incoming().flatten().map(Arc::new).enumerate() {
        let mut state = shared.lock();
        if state.closed {
            return;
        }
        state.clients.insert(id, client.clone());
        let shared = shared.clone();
        thread::spawn(move || {
            // Whatever fails, the client sees its connection close.
            let _ = relay(&client, target, &shared);
            shared.lock().clients.remove(&id);
        });
    }
}

fn relay(client: &TcpStream, target: Target, shared: &Shared) -> io::Result<()> {
    let server = TcpStream::connect(target.address)?;
    server.set_nodelay(true)?;
    client.set_nodelay(true)?;
    let muted = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = forward_replies(&server, client, &muted);
            client.shutdown(Shutdown::Both)
        });
        let _ = forward_requests(client, &server, target.is_mysql, shared, &muted);
        // The server acts on all that it was sent before it meets the end of input and hangs up. Only then does the
        // client's connection close.
        server.shutdown(Shutdown::Write)
    })
}

fn forward_requests(
    client: &TcpStream,
    mut server: &TcpStream,
    is_mysql: bool,
    shared: &Shared,
    muted: &AtomicBool,
) -> io::Result<()> {
    let mut client = BufReader::new(client);
    if !is_mysql {
        // Only the startup message has no tag.
        server.write_all(&read_message(&mut client, 0)?)?;
    }
    let (mut cut, mut prepared) = (None, HashMap::new());
    loop {
        let message = if is_mysql { read_packet(&mut client) } else { read_message(&mut client, 1) }?;
        let statement = if is_mysql { None } else { bound_statement(&mut prepared, &message) };
        cut = cut.or_else(|| shared.spring(&message, statement.unwrap_or_default()));
        if cut == Some(Cut::Before) {
            return Ok(());
        }
        muted.store(cut.is_some(), Ordering::SeqCst);
        server.write_all(&message)?;
        if cut.is_some() && (is_mysql || !MORE_FOLLOWS.contains(&message[0])) {
            return Ok(());
        }
    }
}

/// Notes the text of a Parse message under its name, and gives it for a Bind message.
fn bound_statement<'a>(prepared: &'a mut HashMap<Vec<u8>, Vec<u8>>, message: &[u8]) -> Option<&'a [u8]> {
    let mut strings = message[5..].split(|byte| *byte == 0);
    match message[0] {
        b'P' => drop(prepared.insert(strings.next()?.to_vec(), strings.next()?.to_vec())),
        b'B' => return prepared.get(strings.nth(1)?).map(Vec::as_slice),
        _ => {}
    }
    None
}

fn forward_replies(mut server: &TcpStream, mut client: &TcpStream, muted: &AtomicBool) -> io::Result<()> {
    let mut buffer = [0; 16 * 1024];
    while let length @ 1.. = server.read(&mut buffer)? {
        if !muted.load(Ordering::SeqCst) {
            client.write_all(&buffer[..length])?;
        }
    }
    Ok(())
}

/// Reads MySQL's length of three bytes, a sequence number, and a body.
fn read_packet(client: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut packet = vec![0; 4];
    client.read_exact(&mut packet)?;
    let length = u32::from_le_bytes([packet[0], packet[1], packet[2], 0]);
    client.take(length.into()).read_to_end(&mut packet)?;
    Ok(packet)
}

/// Reads a tag, a length that counts itself, and a body.
fn read_message(client: &mut impl Read, tag_length: usize) -> io::Result<Vec<u8>> {
    let mut message = vec![0; tag_length + 4];
    client.read_exact(&mut message)?;
    let length = message[tag_length..].iter().fold(0, |length, &byte| length << 8 | u64::from(byte));
    client.take(length.saturating_sub(4)).read_to_end(&mut message)?;
    Ok(message)
}
