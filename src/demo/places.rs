//! Finds cities and time zones in a question, by the names in the time zone database.

use std::collections::HashMap;
use std::sync::LazyLock;

use jiff::tz::{TimeZone, TimeZoneDatabase};

const MOST_PLACES: usize = 5;
const MOST_WORDS: usize = 200;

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
/// Zones whose last name is an everyday word; they need their full name.
const EVERYDAY: [&str; 10] =
    ["center", "christmas", "east", "factory", "general", "north", "south", "wake", "west", "wet"];

static ZONES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

/// From a name in lower case to how it is written, and its zone.
static NAMES: LazyLock<HashMap<String, (String, String)>> = LazyLock::new(|| {
    let mut names = HashMap::new();
    let mut add = |name: &str, zone: &str| {
        names.entry(name.to_lowercase()).or_insert((name.to_owned(), zone.to_owned()));
    };
    for zone in ZONES.available() {
        let zone = zone.as_str();
        let city = zone.rsplit('/').next().unwrap_or(zone).replace('_', " ");
        if !EVERYDAY.contains(&city.to_lowercase().as_str()) {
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

pub struct Place {
    pub name: &'static str,
    pub zone: TimeZone,
}

pub fn places_in(text: &str) -> Vec<Place> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"/_-+".contains(c));
    let words: Vec<_> =
        words.filter(|word| !word.is_empty()).take(MOST_WORDS).map(str::to_lowercase).collect();
    let mut places = Vec::new();
    let mut rest = words.as_slice();
    while !rest.is_empty() && places.len() < MOST_PLACES {
        let named = |len| Some((len, NAMES.get(&rest.get(..len)?.join(" "))?));
        let (len, found) = (1..=3).rev().find_map(named).unzip();
        places.extend(
            found.and_then(|(name, zone)| Some(Place { name, zone: ZONES.get(zone).ok()? })),
        );
        rest = &rest[len.unwrap_or(1)..];
    }
    places
}
