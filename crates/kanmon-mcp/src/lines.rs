//! One message a line, over any byte stream.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use kanmon_wire::MAX_MESSAGE_BYTES;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
};

const READ_BYTES: usize = 64 << 10;
const MAX_EXPECTED_BYTES: usize = 512 << 10;

/// A line was longer than [`MAX_MESSAGE_BYTES`].
#[derive(Debug, thiserror::Error)]
#[error("a message is larger than {} MiB; send less at a time", MAX_MESSAGE_BYTES >> 20)]
pub(crate) struct TooLong;

/// The lines of `reader` that are not blank. A read error ends them like the end of the input.
pub(crate) fn read(
    reader: impl AsyncRead + Unpin,
) -> impl futures_util::Stream<Item = Result<Bytes, TooLong>> {
    let lines = Lines { reader, buffer: BytesMut::new(), searched: 0, last_length: 0, skipping: false };
    futures_util::stream::unfold(lines, |mut lines| async move { Some((lines.next().await?, lines)) })
}

struct Lines<R> {
    reader: R,
    buffer: BytesMut,
    searched: usize,
    last_length: usize,
    skipping: bool,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    async fn next(&mut self) -> Option<Result<Bytes, TooLong>> {
        loop {
            if let Some(offset) = memchr::memchr(b'\n', &self.buffer[self.searched..]) {
                let line = self.buffer.split_to(std::mem::take(&mut self.searched) + offset).freeze();
                self.buffer.advance(1);
                self.last_length = line.len();
                if std::mem::take(&mut self.skipping) || line.trim_ascii().is_empty() {
                    continue;
                }
                return Some(if line.len() > MAX_MESSAGE_BYTES { Err(TooLong) } else { Ok(line) });
            }
            self.searched = self.buffer.len();
            if self.skipping || self.searched > MAX_MESSAGE_BYTES {
                (self.buffer, self.searched) = (BytesMut::new(), 0);
                if !std::mem::replace(&mut self.skipping, true) {
                    return Some(Err(TooLong));
                }
            }
            // One long line is likely followed by another, which should arrive in few reads and not be moved.
            let expected = self.last_length.min(MAX_EXPECTED_BYTES);
            let missing = expected.saturating_sub(self.buffer.len());
            if self.buffer.capacity() - self.buffer.len() < missing + READ_BYTES / 8 {
                self.buffer.reserve(READ_BYTES.max(self.buffer.len()).max(4 * expected));
            }
            if self.reader.read_buf(&mut self.buffer).await.unwrap_or(0) == 0 {
                if self.buffer.is_empty() {
                    return None;
                }
                self.buffer.extend_from_slice(b"\n");
            }
        }
    }
}

/// Writes each message as a line until every sender has gone, many to a system call.
pub(crate) async fn write(
    mut writer: impl AsyncWrite + Unpin,
    mut messages: mpsc::Receiver<Bytes>,
) -> io::Result<()> {
    let mut batch = Vec::new();
    while let Some(first) = messages.recv().await {
        // Lets the tasks that are ready add their messages.
        tokio::task::yield_now().await;
        for message in std::iter::once(first).chain(std::iter::from_fn(|| messages.try_recv().ok())) {
            if batch.len() + message.len() > READ_BYTES {
                writer.write_all_buf(&mut Buf::chain(batch.as_slice(), message)).await?;
                batch.clear();
            } else {
                batch.extend_from_slice(&message);
            }
            batch.push(b'\n');
        }
        writer.write_all(&batch).await?;
        writer.flush().await?;
        batch.clear();
    }
    writer.shutdown().await
}
