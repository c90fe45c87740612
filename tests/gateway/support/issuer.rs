//! An OpenID Connect issuer that signs whatever a test asks for. `tests/interop/` has a real one.

use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, encode};
use serde_json::{Value, json};

use super::server::Server;

pub struct Issuer {
    pub server: Server,
    key: (String, EncodingKey),
    /// `None` while it is down.
    published: Arc<Mutex<Option<Jwk>>>,
}

fn new_key() -> (String, EncodingKey) {
    let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    (uuid::Uuid::new_v4().to_string(), EncodingKey::from_ec_der(&pair.serialize_der()))
}

impl Issuer {
    pub async fn start() -> Self {
        let published = Arc::new(Mutex::new(None));
        let key = Arc::clone(&published);
        let server = Server::start(move |request| {
            let url = format!("http://{}", request.headers["host"].to_str().unwrap());
            match (&*key.lock().unwrap(), request.uri.path()) {
                (None, _) => StatusCode::BAD_GATEWAY.into_response(),
                (key, "/keys") => Json(json!({"keys": [{"kty": "new"}, key]})).into_response(),
                _ => {
                    Json(json!({"issuer": url, "jwks_uri": url.clone() + "/keys"})).into_response()
                }
            }
        });
        let mut issuer = Self { server: server.await, key: new_key(), published };
        issuer.rotate();
        issuer
    }

    /// An entry of `gateway.oidc` that is named `staff`.
    pub fn entry(&self, settings: &str) -> String {
        format!("{{name: staff, issuer: '{}/', audience: gw, {settings}}}", self.server.url)
    }

    pub fn rotate(&mut self) {
        self.key = new_key();
        let mut jwk = Jwk::from_encoding_key(&self.key.1, Algorithm::ES256).unwrap();
        jwk.common.key_id = Some(self.key.0.clone());
        *self.published.lock().unwrap() = Some(jwk);
    }

    pub fn go_down(&self) {
        self.published.lock().unwrap().take();
    }

    pub fn now() -> u64 {
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
    }

    /// Valid claims for `ann`, with `changes` laid over them. A null removes a claim.
    pub fn claims(&self, changes: Value) -> Value {
        let mut claims = json!({"iss": self.server.url, "aud": ["gw", "x"], "sub": "ann", "exp": Self::now() + 600});
        let fields = claims.as_object_mut().unwrap();
        fields.extend(changes.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());
        claims
    }

    pub fn token(&self, changes: Value) -> String {
        let header = Header { kid: Some(self.key.0.clone()), ..Header::new(Algorithm::ES256) };
        encode(&header, &self.claims(changes), &self.key.1).unwrap()
    }

    /// Signed with a key that was never published. Its header says where to fetch that.
    pub fn forged(&self, key_url: &str, has_known_id: bool) -> String {
        let (id, key) = new_key();
        let kid = Some(if has_known_id { self.key.0.clone() } else { id });
        let jwk = Jwk::from_encoding_key(&key, Algorithm::ES256).ok();
        let header =
            Header { kid, jwk, jku: Some(key_url.into()), ..Header::new(Algorithm::ES256) };
        encode(&header, &self.claims(json!({})), &key).unwrap()
    }
}
