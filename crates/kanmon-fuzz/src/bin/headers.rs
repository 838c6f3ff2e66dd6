//! The headers that kanmon reads: `Mcp-*`, `Host`, `Origin` and `WWW-Authenticate`.
#![no_main]

#[expect(dead_code)]
#[path = "../../../kanmon-mcp/src/headers.rs"]
mod headers;

use http::{HeaderMap, HeaderValue, header};
use kanmon_mcp::serve::http::OriginGuard;
use kanmon_oauth::Challenge;
use kanmon_wire::{Json, Object, Strictness};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(text) = str::from_utf8(bytes) {
        let sent = HeaderMap::from_iter([(headers::NAME.clone(), headers::encode(text))]);
        assert_eq!(headers::check(&sent, &headers::NAME, text), Ok(()));
    }
    if let Ok(json) = Json::parse(bytes.to_vec(), Strictness::Strict) {
        let params = Object::new().with("arguments", json.clone());
        for param in headers::HeaderParam::of_schema(&json).unwrap_or_default() {
            let mut sent = HeaderMap::new();
            param.add_to(&mut sent, &params);
            assert_eq!(param.check(&sent, &params), Ok(()));
        }
    }
    let Ok(value) = HeaderValue::from_bytes(bytes) else { return };
    let only = |name| HeaderMap::from_iter([(name, value.clone())]);
    let is_literal = value.to_str().is_ok_and(|text| !text.starts_with("=?base64?"));
    let agrees =
        headers::check(&only(headers::NAME.clone()), &headers::NAME, &String::from_utf8_lossy(bytes));
    assert!(agrees.is_ok() || !is_literal);

    if OriginGuard::default().refusal(&only(header::HOST)).is_none() {
        let name = bytes.split(|&byte| byte == b':').next().unwrap();
        let is_address = name.iter().all(|byte| byte.is_ascii_hexdigit() || b"[].".contains(byte));
        assert!(is_address || name.eq_ignore_ascii_case(b"localhost"));
    }
    let mut from_a_page = only(header::ORIGIN);
    from_a_page.insert(header::HOST, HeaderValue::from_static("localhost:1"));
    if OriginGuard::default().refusal(&from_a_page).is_none() {
        assert!(bytes.to_ascii_lowercase().ends_with(b"://localhost:1"));
    }

    // Writing may tidy a challenge, but only once.
    let rewrite = |value| {
        Challenge::from_headers(&HeaderMap::from_iter([(header::WWW_AUTHENTICATE, value)])).to_header()
    };
    let written = rewrite(value);
    assert_eq!(rewrite(written.clone()), written);
});
