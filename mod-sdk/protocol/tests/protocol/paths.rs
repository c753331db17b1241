//! Paths in a package, and paths of routes.

use std::path::{Component, Path};

use modhost_protocol::{
    PackagePath,
    routes::{Miss, RouteTable, parameter_names},
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::{collection::vec, prelude::*, sample::select};

use crate::strategies::{pieces, seeded, text};

fn file_path() -> impl Strategy<Value = String> {
    const PIECES: &[&str] = &["a", "b.js", "é", "/", "/", ".", "..", "\\", "C:", "\0", " ", "~"];
    prop_oneof![4 => pieces(PIECES, 6), 1 => text()]
}

fn route_path() -> impl Strategy<Value = String> {
    // `é` and `è` share their first byte, which is where a prefix tree splits them.
    const SEGMENTS: &[&str] =
        &["/a", "/ab", "/é", "/è", "/{x}", "/{y}", "/:z", "/{*rest}", "/:*all", "/*", "/a:b", "/"];
    const NOISE: &[&str] = &["/", "/", "a", "{", "}", "*", ":", "%", "%2F", "%C3", "%A9", ".", "?", "é"];
    prop_oneof![6 => pieces(SEGMENTS, 4), 2 => pieces(NOISE, 8), 1 => text()]
}

fn method() -> impl Strategy<Value = &'static str> {
    select(&["GET", "GET", "GET", "HEAD", "POST", "brew"][..])
}

proptest! {
    #![proptest_config(seeded(2048))]

    #[test]
    fn an_accepted_package_path_never_leaves_its_folder(text in file_path()) {
        if let Ok(path) = text.parse::<PackagePath>() {
            let joined = Path::new("/package").join(&path);
            let inside: Vec<_> = joined.strip_prefix("/package").unwrap().components().collect();
            prop_assert!(inside.iter().all(|part| matches!(part, Component::Normal(_))));
            prop_assert_eq!(inside.len(), text.split(['/', '\\', '\0']).count());
        }
    }

    #[test]
    fn plain_names_make_a_package_path(names in vec("\\.?[a-zé _-]{1,5}(\\.\\.?js)?", 1..4)) {
        let text = names.join("/");
        prop_assert_eq!(text.parse::<PackagePath>().unwrap().to_string(), text);
    }

    #[test]
    fn any_request_to_any_table_finds_an_accepted_route_or_a_true_miss(
        routes in vec((method(), route_path()), 0..12), requests in vec((method(), route_path()), 1..12),
    ) {
        let mut table = RouteTable::default();
        let accepted: Vec<_> =
            routes.iter().enumerate().map(|(n, route)| table.insert(route.0, &route.1, n).is_ok()).collect();
        for (method, path) in requests {
            match table.find(method, &path) {
                Ok(found) => {
                    prop_assert!(accepted[found.index]);
                    let mut names: Vec<_> = parameter_names(&routes[found.index].1).collect();
                    names.sort_unstable();
                    prop_assert_eq!(found.params.keys().collect::<Vec<_>>(), names);
                }
                Err(Miss::Method(others)) => {
                    prop_assert!(others.iter().all(|other| table.find(other, &path).is_ok()));
                }
                Err(Miss::NotFound) => prop_assert!(table.find("GET", &path).is_err()),
                Err(Miss::Encoding) => prop_assert!(path.contains('%')),
            }
        }
    }

    #[test]
    fn every_accepted_route_can_be_reached(paths in vec(route_path(), 1..12)) {
        let mut table = RouteTable::default();
        let accepted: Vec<_> =
            paths.iter().enumerate().filter(|(n, path)| table.insert("GET", path, *n).is_ok()).collect();
        for (index, path) in accepted {
            let fill = |segment| match segment {
                _ if ["{*", ":*"].iter().any(|start| str::starts_with(segment, start)) => "0/0/0/0/0/0/0/0/0",
                _ if str::starts_with(segment, ['{', ':']) => "0",
                literal => literal,
            };
            let request = path.split('/').map(fill).collect::<Vec<_>>().join("/");
            prop_assert_eq!(table.find("GET", &request).map(|found| found.index), Ok(index), "{}", request);
        }
    }

    #[test]
    fn a_parameter_of_any_text_is_decoded_exactly_once(value in "(?s).{1,12}") {
        let mut table = RouteTable::default();
        table.insert("GET", "/notes/{id}/tags", 0).unwrap();
        let path = format!("/notes/{}/tags", utf8_percent_encode(&value, NON_ALPHANUMERIC));
        prop_assert_eq!(&table.find("GET", &path).unwrap().params["id"], &value);
    }
}
