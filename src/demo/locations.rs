//! Finds cities and time zones in a question, by the names in the time zone database.

use std::collections::HashMap;
use std::sync::LazyLock;

use jiff::tz::{TimeZone, TimeZoneDatabase};

const MAX_LOCATIONS: usize = 5;
const MAX_WORDS: usize = 200;

/// Large cities that no zone is named after.
const OTHER_CITIES: [(&str, &[&str]); 10] = [
    ("America/Los_Angeles", &["San Francisco", "Seattle", "San Diego", "Las Vegas"]),
    ("America/New_York", &["NYC", "Boston", "Washington", "Miami", "Atlanta"]),
    ("America/Chicago", &["Austin", "Dallas", "Houston"]),
    ("America/Sao_Paulo", &["São Paulo", "Rio de Janeiro"]),
    ("Asia/Shanghai", &["Beijing", "Shenzhen"]),
    ("Asia/Kolkata", &["Delhi", "Mumbai", "Bangalore", "Bengaluru"]),
    ("Asia/Tokyo", &["Osaka", "Kyoto"]),
    ("Europe/Berlin", &["Munich", "Hamburg", "Frankfurt"]),
    ("Europe/Madrid", &["Barcelona"]),
    ("Europe/Zurich", &["Zürich", "Geneva"]),
];
/// A zone whose name ends in one of these words is found only by its full name.
const COMMON_WORDS: [&str; 10] =
    ["center", "christmas", "east", "factory", "general", "north", "south", "wake", "west", "wet"];

static ZONES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

/// Maps a lower-case name to its display name and its zone.
static NAMES: LazyLock<HashMap<String, (String, String)>> = LazyLock::new(|| {
    let mut names = HashMap::new();
    let mut add = |name: &str, zone: &str| {
        names.entry(name.to_lowercase()).or_insert((name.to_owned(), zone.to_owned()));
    };
    for zone in ZONES.available() {
        let zone = zone.as_str();
        let city = zone.rsplit('/').next().unwrap_or(zone).replace('_', " ");
        if !COMMON_WORDS.contains(&city.to_lowercase().as_str()) {
            add(&city, zone);
        }
        if zone.contains('/') {
            add(zone, zone);
        }
    }
    for (zone, cities) in OTHER_CITIES {
        cities.iter().for_each(|city| add(city, zone));
    }
    names
});

pub struct Location {
    pub name: &'static str,
    pub zone: TimeZone,
}

pub fn locations_in(text: &str) -> Vec<Location> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"/_-+".contains(c));
    let words: Vec<_> =
        words.filter(|word| !word.is_empty()).take(MAX_WORDS).map(str::to_lowercase).collect();
    let mut locations = Vec::new();
    let mut rest = words.as_slice();
    while !rest.is_empty() && locations.len() < MAX_LOCATIONS {
        let name_of_length = |len| Some((len, NAMES.get(&rest.get(..len)?.join(" "))?));
        let (len, found) = (1..=3).rev().find_map(name_of_length).unzip();
        let zone = found.and_then(|(_, zone)| ZONES.get(zone).ok());
        locations.extend(found.zip(zone).map(|((name, _), zone)| Location { name, zone }));
        rest = &rest[len.unwrap_or(1)..];
    }
    locations
}
