use kanmon_wire::{Ability, Capabilities, Frame, Json, JsonError, RpcError, Strictness};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

fn strict(text: &str) -> Result<Json, JsonError> {
    Json::parse(text.to_owned(), Strictness::Strict)
}

fn frame(text: &str) -> Result<Frame, kanmon_wire::Malformed> {
    Frame::parse(text.to_owned().into(), Strictness::Strict)
}

#[test]
fn ids_digits_and_unknown_fields_survive_a_round_trip() {
    for id in ["0", r#""0""#, "-7", "9007199254740993"] {
        let text = format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"new":[1.10,9007199254740993,1e400]}}}}"#
        );
        assert_eq!(frame(&text).unwrap().encode(), text);
    }
}

#[test]
fn a_repeated_key_is_refused_however_it_is_spelled_and_the_id_is_echoed() {
    let refused =
        frame(r#"{"jsonrpc":"2.0","method":"m","params":{"a":[{"t":1,"\u0074":2}]},"id":4}"#).unwrap_err();
    assert_eq!((refused.id.text(), refused.error.code), ("4", RpcError::INVALID_REQUEST));
    assert!(refused.error.message.contains(r#""t" appears twice"#));
}

#[test]
fn results_may_repeat_nested_keys_and_hold_half_a_surrogate_pair() {
    let text = r#"{"jsonrpc":"2.0","id":1,"result":{"a":{"k":"\ud800","k":2}}}"#;
    assert_eq!(Frame::parse(text.into(), Strictness::Lenient).unwrap().encode(), text);
}

#[test]
fn nesting_is_limited() {
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(strict(&nested(100)).is_ok());
    assert_eq!(strict(&nested(101)), Err(JsonError::TooDeep(100)));
    assert_eq!(Json::parse("[".repeat(1 << 20), Strictness::Lenient), Err(JsonError::TooDeep(500)));
}

#[test]
fn the_canonical_form_ignores_order_spacing_and_escapes_but_no_digit() {
    let canonical = |text| strict(text).unwrap().canonical();
    assert_eq!(canonical(r#"{ "b": "\u00e9", "a": [1, {}] }"#).text(), r#"{"a":[1,{}],"b":"é"}"#);
    assert_ne!(canonical("9007199254740993"), canonical("9007199254740992"));
    assert_ne!(canonical("1.10"), canonical("1.1"));
}

#[test]
fn an_empty_elicitation_capability_means_forms_only() {
    let declared = |value: Value| Capabilities::new(value.into());
    assert!(declared(json!({"elicitation": {}})).has(Ability::Form));
    assert!(!declared(json!({"elicitation": {}})).has(Ability::Url));
    assert!(!declared(json!({"elicitation": {"url": {}}})).has(Ability::Form));
    assert!(!declared(json!({"sampling": {}})).has(Ability::SamplingWithTools));
}

#[test]
fn no_key_has_a_meaning_of_its_own_in_a_tree() {
    let disguised = json!({"$serde_json::private::RawValue": r#"{"table":"scratch"}"#});
    assert_eq!(Json::of(&disguised).to_value().unwrap(), disguised);
}

#[test]
fn a_tree_cannot_hold_half_a_surrogate_pair_or_an_endless_number() {
    let fault = |text| strict(text).unwrap().to_value().unwrap_err().to_string();
    assert_eq!(
        fault(r#"["\ud83d\n"]"#),
        "expected a string without half a surrogate pair, ending at byte 11"
    );
    assert_eq!(fault("[1e400]"), "expected a number below 1e309, ending at byte 6");
}

fn values() -> impl Strategy<Value = Value> {
    let text = prop_oneof![any::<String>(), "[a-z\"\\\\\n\u{1}é]{0,40}"];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        (-1e9..1e9f64).prop_map(Value::from),
        text.prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 40, 6, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..6).prop_map(Value::from),
            prop::collection::vec((any::<String>(), inner), 0..6).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_value_keeps_its_meaning_on_one_line(value in values()) {
        let parsed = strict(&serde_json::to_string_pretty(&value).unwrap()).unwrap();
        prop_assert!(!parsed.text().contains('\n'));
        prop_assert_eq!(&parsed.read::<Value>().unwrap(), &value);
        prop_assert_eq!(&parsed.to_value().unwrap(), &value);
        prop_assert_eq!(&parsed.canonical().read::<Value>().unwrap(), &value);
        prop_assert_eq!(parsed.canonical(), Json::of(&value).canonical());
        prop_assert_eq!(parsed.pretty(), serde_json::to_string_pretty(&value).unwrap());
    }

    #[test]
    fn a_string_is_spelt_as_serde_json_spells_it(text in r#"([a-z ]{0,20}|[a-z世]{60,70}|[\x00-\x1f"\\/\x7fé世]){0,30}"#) {
        prop_assert_eq!(Json::string(&text).to_string(), serde_json::to_string(&text).unwrap());
    }

    #[test]
    fn escapes_are_read_as_serde_json_reads_them_at_any_place_in_a_long_string(
        before in r#"([a-zé世 ]{1,9}|[a-z]{60,70}|(\\\\){1,40}|\\["/bfnrt]|\\u00[0-9a-fA-F]{2}|\\ud83d\\uDE00){0,40}"#,
        fault in r#"(\\|"|\\x|\\é|\x01|\\\x01|\\u12g4|\\ud83d|\\ude00|)"#,
        after in r#"([a-z]{1,9}|\\n){0,30}"#,
    ) {
        let text = format!(r#"["{before}{fault}{after}","{after}"]"#);
        let parsed = strict(&text);
        prop_assert_eq!(parsed.is_ok(), serde_json::from_str::<&serde_json::value::RawValue>(&text).is_ok());
        prop_assert_eq!(parsed.and_then(|json| json.to_value()).ok(), serde_json::from_str::<Value>(&text).ok());
    }

    #[test]
    fn damaged_text_is_judged_as_serde_json_judges_it(
        value in values(),
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(&b"\"\\{}[],:-+.eEu019tn \n\x01"[..])), 1..3),
    ) {
        let mut bytes = serde_json::to_vec(&value).unwrap();
        for (at, byte) in edits {
            *at.get_mut(&mut bytes) = byte;
        }
        let expected = serde_json::from_slice::<&serde_json::value::RawValue>(&bytes).is_ok();
        prop_assert_eq!(Json::parse(bytes, Strictness::Lenient).is_ok(), expected);
    }
}
