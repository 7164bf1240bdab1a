//! A registry on loopback whose answers a test can spoil. It stops when it is dropped.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::support::images::{Blobs, Image, gzip};

#[derive(Clone, Debug)]
pub struct Request {
    pub target: String,
    /// Headers with lower-case names, then any body.
    pub text: String,
    /// How many requests for this target came before.
    pub earlier: usize,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.text
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }
}

/// A whole HTTP response.
pub fn response(status: u16, headers: &[String], body: &[u8]) -> Vec<u8> {
    let headers: String = headers
        .iter()
        .map(|header| format!("{header}\r\n"))
        .collect();
    [
        format!(
            "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n",
            body.len()
        )
        .as_bytes(),
        body,
    ]
    .concat()
}

pub struct Mock {
    pub host: String,
    requests: Arc<Mutex<Vec<Request>>>,
    stopped: Arc<AtomicBool>,
}

impl Mock {
    /// Serves the images as platforms of `team/app:1`. `spoil` gets each request and the honest answer to it.
    pub fn serve(
        images: &[&Image],
        spoil: impl Fn(&Request, Vec<u8>) -> Vec<u8> + Send + 'static,
    ) -> Self {
        Self::serve_at("127.0.0.1:0", images, spoil)
    }

    pub fn serve_at(
        address: &str,
        images: &[&Image],
        spoil: impl Fn(&Request, Vec<u8>) -> Vec<u8> + Send + 'static,
    ) -> Self {
        Self::serve_with(address, images, move |request, answer, stream| {
            let _ = stream.write_all(&spoil(request, answer));
        })
    }

    /// `send` gets each request, the honest answer, and the connection to write to.
    pub fn serve_with(
        address: &str,
        images: &[&Image],
        send: impl Fn(&Request, Vec<u8>, &mut TcpStream) + Send + 'static,
    ) -> Self {
        let mut blobs = Blobs::default();
        let manifests: Vec<_> = images
            .iter()
            .map(|image| image.add_to(&mut blobs, gzip, None))
            .collect();
        let index = blobs.add_index(&manifests)["digest"]
            .as_str()
            .unwrap()
            .to_owned();
        let listener = TcpListener::bind(address).unwrap();
        let mock = Self {
            host: listener.local_addr().unwrap().to_string(),
            requests: Arc::default(),
            stopped: Arc::default(),
        };
        let (requests, stopped) = (mock.requests.clone(), mock.stopped.clone());
        std::thread::spawn(move || {
            for mut stream in listener
                .incoming()
                .flatten()
                .take_while(|_| !stopped.load(Ordering::Relaxed))
            {
                let Some(mut request) = read_request(&mut stream) else {
                    continue;
                };
                // Asked to be an HTTP proxy, it tunnels to itself.
                if request.text.starts_with("CONNECT") {
                    requests.lock().unwrap().push(request);
                    let _ = stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
                    let Some(inner) = read_request(&mut stream) else {
                        continue;
                    };
                    request = inner;
                }
                request.earlier = requests
                    .lock()
                    .unwrap()
                    .iter()
                    .filter(|other| other.target == request.target)
                    .count();
                requests.lock().unwrap().push(request.clone());
                let wanted = if request.target.ends_with("/manifests/1") {
                    &index
                } else {
                    &request.target
                };
                let from = request.header("range").map(|range| {
                    range
                        .trim_start_matches("bytes=")
                        .trim_end_matches('-')
                        .parse::<usize>()
                        .unwrap()
                });
                let stated = format!("Docker-Content-Digest: {index}");
                let honest = match (blobs.0.get(wanted.rsplit(':').next().unwrap()), from) {
                    (Some(_), _) if request.text.starts_with("HEAD") => {
                        response(200, &[stated], b"")
                    }
                    (Some(bytes), Some(from)) => response(
                        206,
                        &[format!(
                            "Content-Range: bytes {from}-{}/{}",
                            bytes.len() - 1,
                            bytes.len()
                        )],
                        &bytes[from..],
                    ),
                    (Some(bytes), None) => response(200, &[], bytes),
                    (None, _) => response(404, &[], b""),
                };
                send(&request, honest, &mut stream);
            }
        });
        mock
    }

    pub fn requests(&self, part: &str) -> Vec<Request> {
        self.requests
            .lock()
            .unwrap()
            .iter()
            .filter(|request| request.target.contains(part))
            .cloned()
            .collect()
    }

    pub fn input(&self) -> String {
        format!("docker://{}/team/app:1 --no-https", self.host)
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::Relaxed);
        let _ = TcpStream::connect(&self.host);
    }
}

fn read_request(stream: &mut TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    // Not HTTP, but the start of a TLS handshake.
    if reader.fill_buf().ok()?.first() == Some(&0x16) {
        let _ = reader.into_inner().write_all(&response(400, &[], b""));
        return None;
    }
    // Asked to be a SOCKS proxy, it tunnels to itself, but only for a name that the client has not looked up.
    if reader.fill_buf().ok()?.first() == Some(&5) {
        reader.consume(reader.buffer().len());
        reader.get_mut().write_all(&[5, 0]).ok()?;
        let is_for_a_name = reader.fill_buf().ok()?.get(3) == Some(&3);
        reader.consume(reader.buffer().len());
        reader
            .get_mut()
            .write_all(&[5, u8::from(!is_for_a_name), 0, 1, 127, 0, 0, 1, 0, 0])
            .ok()?;
    }
    let lines: Vec<String> = reader
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let lower = |line: &String| {
        line.split_once(": ").map_or(line.clone(), |(name, value)| {
            format!("{}: {value}", name.to_lowercase())
        }) + "\n"
    };
    let mut request = Request {
        target: lines.first()?.split(' ').nth(1)?.into(),
        text: lines.iter().map(lower).collect(),
        earlier: 0,
    };
    let length = request
        .header("content-length")
        .map_or(0, |length| length.parse().unwrap());
    reader.take(length).read_to_string(&mut request.text).ok()?;
    Some(request)
}
