//! JSON is judged and read as serde_json does it, and a message survives being passed on.
#![no_main]

use kanmon_wire::{Frame, Json, JsonError, Strictness};
use serde_json::{Value, value::RawValue};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // A form feed at the end is trimmed with the line break.
    let is_json = serde_json::from_slice::<&RawValue>(bytes.trim_ascii_end()).is_ok();
    match Json::parse(bytes.to_vec(), Strictness::Lenient) {
        Ok(json) => {
            assert!(is_json && !json.text().contains(['\n', '\r']));
            if let Ok(value) = json.to_value() {
                assert_eq!(json.canonical().to_value().as_ref(), Ok(&value));
                assert!(
                    json.text().contains("serde_json")
                        || json.read::<Value>().is_ok_and(|read| read == value)
                );
            }
        }
        Err(error) => assert!(!is_json || matches!(error, JsonError::TooDeep(_))),
    }
    if let Ok(text) = str::from_utf8(bytes) {
        assert_eq!(Json::string(text).text(), Value::from(text).to_string());
        assert_eq!(Json::string(text).as_str().as_deref(), Some(text));
    }
    if let Ok(frame) = Frame::parse(bytes.to_vec().into(), Strictness::Strict) {
        assert_eq!(Frame::parse(frame.encode(), Strictness::Strict), Ok(frame));
    }
});
