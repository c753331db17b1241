use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
};

use tokio_tungstenite::tungstenite::{
    Error, HandshakeError, Message, WebSocket, client::IntoClientRequest, http::HeaderName,
};

use super::{Api, PATIENCE, Reply};

/// A client of one of a mod's WebSockets.
pub struct Socket {
    pub wire: WebSocket<Uninterrupted>,
    pub protocol: Option<String>,
}

/// The kernel does not resume a read with a time limit after a signal, such as that of a child which has ended.
#[derive(Debug)]
pub struct Uninterrupted(TcpStream);

impl Read for Uninterrupted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.0.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome,
            }
        }
    }
}

impl Write for Uninterrupted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// A request whose body the test sends by hand, in chunks unless it has a length.
pub struct Sending {
    pub stream: TcpStream,
    is_chunked: bool,
}

impl Api {
    pub fn connect_tcp(&self) -> TcpStream {
        let stream = TcpStream::connect(self.url.trim_start_matches("http://")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        stream
    }

    /// At a path below `/api/mods/`, as the operator.
    #[track_caller]
    pub fn socket(&self, path: &str) -> Socket {
        self.try_socket(&format!("/api/mods/{path}"), &[("authorization", &self.bearer())]).unwrap()
    }

    /// With only the given headers.
    pub fn try_socket(&self, path: &str, headers: &[(&str, &str)]) -> Result<Socket, Box<Reply>> {
        let mut request = format!("{}{path}", self.url.replace("http", "ws")).into_client_request().unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(HeaderName::try_from(*name).unwrap(), value.parse().unwrap());
        }
        match tokio_tungstenite::tungstenite::client(request, Uninterrupted(self.connect_tcp())) {
            Ok((wire, response)) => {
                let protocol = response.headers().get("sec-websocket-protocol");
                Ok(Socket { wire, protocol: protocol.map(|name| name.to_str().unwrap().into()) })
            }
            Err(HandshakeError::Failure(Error::Http(response))) => {
                let (head, body) = response.into_parts();
                Err(Box::new(Reply {
                    status: head.status.as_u16(),
                    headers: head.headers,
                    body: body.unwrap_or_default(),
                }))
            }
            Err(other) => panic!("{other}"),
        }
    }

    /// Sends the head of a request to a path below `/api/mods/`, as the operator.
    pub fn begin_sending(&self, method: &str, path: &str, length: Option<usize>, headers: &str) -> Sending {
        let framing =
            length.map_or("transfer-encoding: chunked".into(), |length| format!("content-length: {length}"));
        let (mut stream, bearer) = (self.connect_tcp(), self.bearer());
        let head =
            format!("{method} /api/mods/{path} HTTP/1.1\r\nhost: 127.0.0.1\r\nauthorization: {bearer}\r\n");
        write!(stream, "{head}connection: close\r\n{framing}\r\n{headers}\r\n").unwrap();
        Sending { stream, is_chunked: length.is_none() }
    }

    pub fn user_token(&self, id: &str) -> String {
        let issued = self.v1("POST", "user-tokens", serde_json::json!({"id": id, "ttlMs": 600_000})).json();
        issued["token"].as_str().unwrap().into()
    }
}

impl Socket {
    pub fn send(&mut self, message: impl Into<Message>) {
        self.wire.send(message.into()).unwrap();
    }

    #[track_caller]
    pub fn next(&mut self) -> Message {
        loop {
            match self.wire.read().unwrap() {
                Message::Ping(_) | Message::Pong(_) => {}
                message => return message,
            }
        }
    }

    #[track_caller]
    pub fn text(&mut self) -> String {
        match self.next() {
            Message::Text(text) => text.as_str().into(),
            other => panic!("expected text, and got {other:?}"),
        }
    }

    #[track_caller]
    pub fn ask(&mut self, text: &str) -> String {
        self.send(text);
        self.text()
    }

    /// Reads up to the close frame, and returns its code and reason.
    #[track_caller]
    pub fn closed(&mut self) -> (u16, String) {
        loop {
            if let Message::Close(frame) = self.next() {
                return frame.map_or((1005, String::new()), |frame| {
                    (frame.code.into(), frame.reason.as_str().into())
                });
            }
        }
    }
}

impl Sending {
    /// An empty part ends a chunked body. The host may have answered and left, which [`Sending::answer`] shows.
    pub fn part(&mut self, bytes: &[u8]) {
        let framed = [format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat();
        _ = self.stream.write_all(if self.is_chunked { &framed } else { bytes });
    }

    /// The status and the body of an answer that has a length.
    pub fn answer(self) -> (u16, String) {
        let mut reader = BufReader::new(self.stream);
        let head: Vec<_> =
            (&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        let length =
            head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap();
        let mut body = String::new();
        reader.take(length).read_to_string(&mut body).unwrap();
        (head[0].split(' ').nth(1).unwrap().parse().unwrap(), body)
    }

    /// Reads until this text has come.
    pub fn until_it_gets(&mut self, text: &str) {
        let mut got = Vec::new();
        while !got.ends_with(text.as_bytes()) {
            let mut byte = [0];
            self.stream.read_exact(&mut byte).unwrap();
            got.extend(byte);
        }
    }
}

/// The data of an event stream's next event.
pub fn next_event(stream: &mut impl BufRead) -> String {
    let lines = stream.lines().map(Result::unwrap).skip_while(|line| !line.starts_with("data: "));
    Vec::from_iter(lines.map_while(|line| line.strip_prefix("data: ").map(String::from))).join("\n")
}
