//! What holds for any manifest, however it was saved.

use modhost_protocol::manifest::{Reading, Severity};
use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::select,
};
use serde_json::{Value, json};

use crate::{
    reading::{read, read_with},
    strategies::{json, pieces, seeded, text},
};

const FIELDS: &str = "id name version description server command build ui control settings secrets \
    env required permissions network read write services restart policy maxRestarts timeouts callMs idleMs \
    replicas exclusive dataVersion memoryMb system //";

const TOKENS: &[&str] = &[
    "{",
    "}",
    "[",
    "]",
    ":",
    ",",
    "\"",
    "\"id\":",
    "\"a\"",
    "\\",
    "\\u",
    "\\ud800",
    "\\udc00",
    "1",
    "-",
    ".",
    "e",
    "1e999",
    "99999999999999999999",
    "null",
    "tru",
    "//",
    "/*",
    "*/",
    "\n",
    "\r",
    " ",
    "é",
    "😀",
    "\u{feff}",
    "\0",
];

fn field_name() -> impl Strategy<Value = String> {
    prop_oneof![9 => select(FIELDS.split(' ').map(String::from).collect::<Vec<_>>()), 1 => text()]
}

/// A manifest comes exactly when there is no error, and each diagnostic says where, what and how to fix it.
fn assert_explained(reading: &Reading) {
    let has_error = reading.diagnostics.iter().any(|d| d.severity == Severity::Error);
    assert_eq!(reading.manifest.is_none(), has_error, "{reading:?}");
    for diagnostic in &reading.diagnostics {
        assert_eq!(diagnostic.file, "mod.json");
        assert!(diagnostic.position.is_some_and(|(line, column)| line > 0 && column > 0), "{diagnostic:?}");
        assert!(!diagnostic.message.is_empty() && !diagnostic.fix.is_empty(), "{diagnostic:?}");
    }
}

prop_compose! {
    fn valid_manifest()(
        id in "[a-z0-9]{1,8}(-[a-z0-9]{1,3})?",
        name in text(),
        description in pieces(&["//", "/*", "*/", ",}", "\r\n", "\"", "\\", "😀", "\u{feff}"], 6),
        arguments in vec("[ -~]{1,8}", 1..4),
        default in json(text()),
        ports in vec(1..=u16::MAX, 0..3),
        call_ms in 1..1_000_000,
    ) -> Value {
        json!({
            "id": id, "name": format!("N{name}"), "description": description, "command": arguments,
            "settings": {"any": {"default": default}},
            "permissions": {"network": ports}, "timeouts": {"callMs": call_ms},
        })
    }
}

/// In pretty-printed JSON a line never ends inside a string, so commas and comments can go there.
fn by_hand(value: &Value, trailing_commas: bool, comment: &str, line_end: &str) -> String {
    let pretty = format!("{value:#}");
    let decorate = |line: &str| {
        let takes_comma = trailing_commas && line.starts_with(' ') && !line.ends_with([',', '{', '[']);
        format!("{line}{}{comment}{line_end}", if takes_comma { "," } else { "" })
    };
    pretty.lines().map(decorate).collect()
}

fn encodings(text: &str) -> impl Iterator<Item = Vec<u8>> {
    [text.to_owned(), format!("\u{feff}{text}")].into_iter().flat_map(|text| {
        let utf16 = |unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
        [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), text.into_bytes()]
    })
}

proptest! {
    #![proptest_config(seeded(2048))]

    #[test]
    fn any_bytes_are_read_or_explained(
        start in select(vec![&b""[..], b"\xff\xfe", b"\xfe\xff", b"{"]), rest in vec(any::<u8>(), 0..40),
    ) {
        assert_explained(&read([start, &rest].concat()));
    }

    #[test]
    fn any_broken_json_is_read_or_explained(
        start in select(&["", "{\"replicas\":", "{\"name\":\""][..]),
        rest in pieces(TOKENS, 6),
        end in "\"?}?",
    ) {
        assert_explained(&read(format!("{start}{rest}{end}")));
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn any_json_is_read_or_explained(value in json(field_name())) {
        assert_explained(&read(value.to_string()));
    }

    #[test]
    fn any_value_in_any_field_is_read_or_explained(
        fields in btree_map(field_name(), json(field_name()), 0..6),
    ) {
        assert_explained(&read_with(&Value::from_iter(fields)));
    }

    #[test]
    fn a_valid_manifest_reads_the_same_however_it_is_saved(
        value in valid_manifest(),
        trailing_commas: bool,
        comment in select(&["", " // \"é\": {", " /* // ], */"][..]),
        line_end in select(&["\n", "\r\n"][..]),
    ) {
        let plain = read(value.to_string()).manifest.unwrap();
        prop_assert_eq!(&value["name"], &plain.name);
        prop_assert_eq!(&value["description"], plain.description.as_ref().unwrap());
        prop_assert_eq!(&value["settings"]["any"], &plain.settings["any"].schema);
        for bytes in encodings(&by_hand(&value, trailing_commas, comment, line_end)) {
            let reading = read(bytes);
            prop_assert_eq!(reading.diagnostics, []);
            prop_assert_eq!(reading.manifest.as_ref(), Some(&plain));
        }
    }
}
