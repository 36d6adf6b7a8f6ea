//! Continuous HTTP requests, with a record of every answer.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

const CLIENTS: usize = 4;
const PACE: Duration = Duration::from_millis(25);
const MAX_REQUESTS_PER_CLIENT: usize = 40_000;

/// The body, or what went wrong.
pub type Answer = Result<String, String>;

pub struct Load {
    answers: Arc<Mutex<Vec<Answer>>>,
    stop: Arc<AtomicBool>,
    clients: Vec<JoinHandle<()>>,
}

impl Load {
    pub fn start(address: &str, headers: &str) -> Self {
        let (answers, stop) = (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(false)));
        let client = |_| {
            let (answers, stop, address, headers) =
                (answers.clone(), stop.clone(), address.to_owned(), headers.to_owned());
            thread::spawn(move || {
                for _ in (0..MAX_REQUESTS_PER_CLIENT).take_while(|_| !stop.load(Ordering::Relaxed)) {
                    let answer = get(&address, &headers).map_err(|error| error.to_string());
                    answers.lock().unwrap_or_else(PoisonError::into_inner).push(answer);
                    thread::sleep(PACE);
                }
            })
        };
        Self { clients: (0..CLIENTS).map(client).collect(), answers, stop }
    }

    pub fn answers(&self) -> Vec<Answer> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        self.clients.drain(..).for_each(|client| drop(client.join()));
    }
}

/// One request, never repeated.
pub fn get(address: &str, headers: &str) -> Result<String> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    stream.write_all(format!("GET / HTTP/1.0\r\n{headers}\r\n\r\n").as_bytes())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    let (head, body) = reply.split_once("\r\n\r\n").context("no reply")?;
    ensure!(head.split(' ').nth(1) == Some("200"), "{}", head.lines().next().unwrap_or_default());
    Ok(body.trim().into())
}
