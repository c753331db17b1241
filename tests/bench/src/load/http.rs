//! As much of an HTTP/1.1 client as the load needs, on one kept-alive connection.

use std::net::Ipv4Addr;

use httparse::Status::{Complete, Partial};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::Result;

pub struct Connection {
    stream: TcpStream,
    /// From the path to the last header that every request has.
    head: String,
    received: Vec<u8>,
    unchunked: Vec<u8>,
}

pub struct Answer<'a> {
    pub status: u16,
    pub session: Option<String>,
    pub body: &'a [u8],
}

#[derive(Default)]
struct Head {
    size: usize,
    status: u16,
    session: Option<String>,
    length: usize,
    is_chunked: bool,
}

impl Answer<'_> {
    pub fn unexpected(&self) -> Box<dyn std::error::Error + Send + Sync> {
        let start = String::from_utf8_lossy(&self.body[..self.body.len().min(400)]);
        format!("a wrong answer, with status {} and {} bytes: {start}", self.status, self.body.len()).into()
    }
}

impl Connection {
    pub async fn open(port: u16, path: &str, token: &str) -> Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        stream.set_nodelay(true)?;
        let head = format!("{path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nAuthorization: Bearer {token}\r\n");
        Ok(Self { stream, head, received: Vec::new(), unchunked: Vec::new() })
    }

    pub fn request(&self, method: &str, headers: &str, body: &[u8]) -> Vec<u8> {
        let head = format!("{method} {}{headers}Content-Length: {}\r\n\r\n", self.head, body.len());
        [head.as_bytes(), body].concat()
    }

    pub async fn exchange(&mut self, request: &[u8]) -> Result<Answer<'_>> {
        self.stream.write_all(request).await?;
        self.received.clear();
        let Head { size, status, session, length, is_chunked } = loop {
            self.receive().await?;
            if let Some(head) = parse_head(&self.received)? {
                break head;
            }
        };
        if is_chunked {
            self.receive_chunks(size).await?;
            return Ok(Answer { status, session, body: &self.unchunked });
        }
        self.receive_up_to(size + length).await?;
        Ok(Answer { status, session, body: &self.received[size..] })
    }

    async fn receive_chunks(&mut self, mut at: usize) -> Result<()> {
        self.unchunked.clear();
        loop {
            match httparse::parse_chunk_size(&self.received[at..]).map_err(|_| "a chunk has no size")? {
                Partial => self.receive().await?,
                Complete((prefix, size)) => {
                    let (start, size) = (at + prefix, usize::try_from(size)?);
                    at = start + size + "\r\n".len();
                    self.receive_up_to(at).await?;
                    self.unchunked.extend_from_slice(&self.received[start..start + size]);
                    if size == 0 {
                        return Ok(());
                    }
                }
            }
        }
    }

    async fn receive_up_to(&mut self, length: usize) -> Result<()> {
        while self.received.len() < length {
            self.receive().await?;
        }
        Ok(())
    }

    async fn receive(&mut self) -> Result<()> {
        self.received.reserve(4096);
        match self.stream.read_buf(&mut self.received).await? {
            0 => Err("the server closed the connection".into()),
            _ => Ok(()),
        }
    }
}

fn parse_head(bytes: &[u8]) -> Result<Option<Head>> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut response = httparse::Response::new(&mut headers);
    let Complete(size) = response.parse(bytes)? else { return Ok(None) };
    let mut head = Head { size, status: response.code.unwrap_or_default(), ..Head::default() };
    for header in response.headers {
        if header.name.eq_ignore_ascii_case("content-length") {
            head.length = str::from_utf8(header.value)?.parse()?;
        } else if header.name.eq_ignore_ascii_case("transfer-encoding") {
            head.is_chunked = true;
        } else if header.name.eq_ignore_ascii_case("mcp-session-id") {
            head.session = Some(str::from_utf8(header.value)?.into());
        }
    }
    Ok(Some(head))
}
