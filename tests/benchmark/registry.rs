//! Serves an OCI layout as a registry on loopback, over a link of a given speed. It stops when it is dropped.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::images::MANIFEST_TYPE;

const CHUNK_BYTES: usize = 1 << 18;
/// How far the link may catch up after a sender was late.
const SLACK: Duration = Duration::from_millis(50);
const TLS_HANDSHAKE: u8 = 0x16;

pub struct Registry {
    host: String,
    server: Arc<Server>,
}

struct Server {
    layout: PathBuf,
    /// For all connections together.
    bytes_per_second: f64,
    link_free_at: Mutex<Instant>,
    is_stopped: AtomicBool,
}

impl Registry {
    pub fn serve(layout: &Path, bytes_per_second: f64) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let registry = Self {
            host: listener.local_addr().unwrap().to_string(),
            server: Arc::new(Server {
                layout: layout.into(),
                bytes_per_second,
                link_free_at: Mutex::new(Instant::now()),
                is_stopped: AtomicBool::new(false),
            }),
        };
        let server = registry.server.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                if server.is_stopped.load(Ordering::Relaxed) {
                    return;
                }
                let server = server.clone();
                thread::spawn(move || server.answer(&stream));
            }
        });
        registry
    }

    pub fn reference(&self) -> String {
        format!("docker://{}/team/jax:1", self.host)
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        self.server.is_stopped.store(true, Ordering::Relaxed);
        let _ = TcpStream::connect(&self.host);
    }
}

impl Server {
    fn answer(&self, mut stream: &TcpStream) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        // Apptainer tries TLS first, whatever it is told.
        if reader.fill_buf()?.first() == Some(&TLS_HANDSHAKE) {
            return stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
        }
        let lines: Vec<String> = reader
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let Some(target) = lines.first().and_then(|line| line.split(' ').nth(1)) else {
            return Ok(());
        };
        let digest = match target.rsplit('/').next().unwrap() {
            "" => {
                return stream.write_all(
                    b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n",
                );
            }
            _ if target.contains("/manifests/") => self.manifest_digest()?,
            digest => digest.to_owned(),
        };
        let blob = File::open(self.layout.join("blobs").join(digest.replace(':', "/")))?;
        let length = blob.metadata()?.len();
        let head = format!(
            "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: {MANIFEST_TYPE}\r\n\
             Docker-Content-Digest: {digest}\r\nContent-Length: {length}\r\n\r\n"
        );
        stream.write_all(head.as_bytes())?;
        if lines[0].starts_with("HEAD") {
            return Ok(());
        }
        self.send(blob, stream)
    }

    fn manifest_digest(&self) -> io::Result<String> {
        let index: Value = serde_json::from_slice(&fs::read(self.layout.join("index.json"))?)?;
        Ok(index["manifests"][0]["digest"].as_str().unwrap().into())
    }

    fn send(&self, mut blob: File, mut stream: &TcpStream) -> io::Result<()> {
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            let length = blob.read(&mut chunk)?;
            if length == 0 {
                return Ok(());
            }
            let mut free_at = self.link_free_at.lock().unwrap();
            let start = (Instant::now() - SLACK).max(*free_at);
            let due = start + Duration::from_secs_f64(length as f64 / self.bytes_per_second);
            *free_at = due;
            drop(free_at);
            thread::sleep(due.saturating_duration_since(Instant::now()));
            stream.write_all(&chunk[..length])?;
        }
    }
}
