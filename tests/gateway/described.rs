//! The API's description and the configuration's schema, against the code. `tests/interop/` checks
//! real replies and files against them.

use std::collections::BTreeSet;
use std::path::Path;

use reqwest::Method;

use crate::support::*;

/// What follows each `marker` in the source files under a path.
fn after_each(path: &Path, marker: &str) -> Vec<String> {
    if path.is_dir() {
        return path
            .read_dir()
            .unwrap()
            .flat_map(|entry| after_each(&entry.unwrap().path(), marker))
            .collect();
    }
    std::fs::read_to_string(path).unwrap().split(marker).skip(1).map(String::from).collect()
}

/// A router cannot list its paths, so they are read from its source.
#[tokio::test]
async fn just_the_routes_and_methods_that_are_served_are_described() {
    let (_agent, gateway) = pair("").await;
    let description = Reply::of(gateway.get("/openapi.json")).await.json();
    let paths = description["paths"].as_object().unwrap();
    let routes = after_each(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/channels"), ".route(");
    let mut served: BTreeSet<_> =
        routes.iter().map(|rest| rest.split('"').nth(1).unwrap().replace("{*", "{")).collect();
    served.retain(|path| path != "/" && !path.starts_with("/console/"));
    assert_eq!(served, paths.keys().cloned().collect());

    for (path, operations) in paths {
        for method in [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE] {
            let is_described = operations.get(method.as_str().to_lowercase()).is_some();
            let request = gateway.http.request(method.clone(), format!("{}{path}", gateway.url));
            assert_eq!(Reply::of(request).await.status != 405, is_described, "{method} {path}");
        }
    }
}

/// The configuration's reader has a list of `known` keys for each section.
#[test]
fn the_schema_has_the_keys_that_the_configuration_reads() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let lists = after_each(&root.join("src/config"), "known: &[");
    let words = |list: &String| {
        list.split(']').next().unwrap().split('"').skip(1).step_by(2).map(String::from).collect()
    };
    let read: BTreeSet<BTreeSet<String>> =
        lists.iter().filter(|list| !list.starts_with('&')).map(words).collect();

    let schema = std::fs::read(root.join("docs/config.schema.json")).unwrap();
    let schema: serde_json::Value = serde_json::from_slice(&schema).unwrap();
    let sections = schema["$defs"].as_object().unwrap().values().chain([&schema]);
    let keys =
        sections.filter_map(|each| Some(each["properties"].as_object()?.keys().cloned().collect()));
    let described = keys.collect();
    let differing: Vec<_> = read.symmetric_difference(&described).collect();
    assert!(differing.is_empty(), "{differing:?}");
}
