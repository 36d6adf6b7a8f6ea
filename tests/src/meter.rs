//! Stands between the agent and `git daemon`, and counts.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use anyhow::{Context, Result};

pub struct Meter {
    /// The URL that leads through it.
    pub url: String,
    connections: AtomicUsize,
    downloaded: AtomicUsize,
}

impl Meter {
    pub fn before(url: &str) -> Result<Arc<Self>> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let server = url.split('/').nth(2).context("the URL has no host")?.to_owned();
        let url = url.replace(&server, &listener.local_addr()?.to_string());
        let meter = Arc::new(Self { url, connections: 0.into(), downloaded: 0.into() });
        let counting = meter.clone();
        thread::spawn(move || listener.incoming().try_for_each(|client| counting.clone().serve(client?, &server)));
        Ok(meter)
    }

    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }

    /// The bytes that the server has sent since the last call.
    pub fn take_downloaded(&self) -> usize {
        self.downloaded.swap(0, SeqCst)
    }

    fn serve(self: Arc<Self>, client: TcpStream, server: &str) -> Result<()> {
        let server = TcpStream::connect(server)?;
        let (request, reply) = (client.try_clone()?, server.try_clone()?);
        self.connections.fetch_add(1, SeqCst);
        thread::spawn(move || relay(request, server, &AtomicUsize::new(0)));
        thread::spawn(move || relay(reply, client, &self.downloaded));
        Ok(())
    }
}

fn relay(mut from: TcpStream, mut to: TcpStream, bytes: &AtomicUsize) {
    let mut buffer = [0; 16384];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        bytes.fetch_add(count, SeqCst);
        let _ = to.write_all(&buffer[..count]);
    }
    let _ = to.shutdown(Shutdown::Write);
}
