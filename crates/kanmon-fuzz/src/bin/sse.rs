//! However a stream is cut into chunks, its events are the same.
#![no_main]

#[expect(dead_code)]
#[path = "../../../kanmon-mcp/src/sse.rs"]
mod sse;

/// All that `sse` needs from its crate.
mod lines {
    #[derive(Debug)]
    pub struct TooLong;
}

fn read(stream: &[u8], chunk: usize) -> impl PartialEq + std::fmt::Debug {
    let (mut parser, mut events) = (sse::Parser::default(), Vec::new());
    for piece in stream.chunks(chunk) {
        parser.feed(piece).unwrap();
        events.extend(std::iter::from_fn(|| parser.next_event()));
    }
    assert!(events.iter().all(|event| !event.data.is_empty() && !event.data.contains(&b'\r')));
    (events, parser.last_id, parser.retry)
}

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let whole = read(stream, usize::MAX);
    for chunk in [1, 2, 7] {
        assert_eq!(read(stream, chunk), whole);
    }
});
