//! Verifies a bearer JWT, and works out what its person may do.

use std::sync::Arc;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, Header, TokenData, Validation, dangerous, decode};
use serde_json::Value;

use super::issuer_keys::{IssuerKeys, Published};
use super::{Credential, Person, refuse};
use crate::config::{Access, IssuerConfig};
use crate::turn::{Error, ErrorCode};

/// How far the clocks of the issuer and the gateway may differ.
const LEEWAY_SECONDS: u64 = 30;
/// OpenID Connect allows no longer one.
const MAX_SUBJECT_BYTES: usize = 255;

pub struct Issuer {
    pub config: IssuerConfig,
    pub keys: Arc<IssuerKeys>,
}

/// A token's unverified `iss` and `aud` only choose among the configured issuers.
pub async fn verify(issuers: &[Issuer], secret: &[u8]) -> Result<Credential, Error> {
    let unverified =
        dangerous::insecure_decode::<Value>(secret).ok().filter(|_| !issuers.is_empty());
    let (Some(TokenData { header, claims }), Ok(token)) = (unverified, str::from_utf8(secret))
    else {
        return Err(refuse(match issuers.is_empty() {
            true => "The API key is not valid.",
            false => {
                "This is not a valid API key, and not a JWT that is signed with a supported algorithm."
            }
        }));
    };
    let url = claims["iss"].as_str().map(|url| url.trim_end_matches('/'));
    let named = issuers.iter().filter(|issuer| Some(&*issuer.config.address.url) == url);
    let is_audience = |it: &&Issuer| texts(&claims["aud"]).any(|each| each == it.config.audience);
    let issuer = named.clone().find(is_audience).ok_or_else(|| match named.count() {
        0 => refuse("The token's `iss` is not an issuer of this gateway."),
        _ => refuse("The token's `aud` is not this gateway's `audience`."),
    })?;
    if header.alg.family() == AlgorithmFamily::Hmac {
        return Err(refuse("The token must be signed with an asymmetric algorithm."));
    }
    let is_for_logout = header.typ.as_deref().is_some_and(|kind| kind.ends_with("logout+jwt"));
    if is_for_logout || claims.get("cnf").is_some() || header.crit.is_some() {
        return Err(refuse(
            "The token is not a plain bearer token: see its `typ`, `cnf` and `crit`.",
        ));
    }
    let verified = |published: &Published| issuer.claims_of(token, &header, published);
    let claims = match issuer.keys.known().as_deref().and_then(verified) {
        Some(claims) => claims,
        // The issuer may have a new key.
        None => verified(&*issuer.keys.refreshed().await?)
            .ok_or_else(|| refuse("The token is not signed by a key of its issuer."))?,
    }?;
    let subject = claims["sub"].as_str().filter(|it| (1..=MAX_SUBJECT_BYTES).contains(&it.len()));
    let subject = subject.ok_or_else(|| refuse("The token's `sub` must be 1 to 255 bytes."))?;
    let person = Person { subject: subject.into(), token: token.into() };
    Ok(Credential::of_person(issuer.access_of(&claims)?, person))
}

impl Issuer {
    pub fn new(config: &IssuerConfig, old: &[Self]) -> anyhow::Result<Self> {
        let keys = match old.iter().find(|old| old.config.address == config.address) {
            Some(old) => old.keys.clone(),
            None => IssuerKeys::start(&config.address)?,
        };
        Ok(Self { config: config.clone(), keys })
    }

    /// `None` if none of the published keys has signed the token.
    fn claims_of(
        &self,
        token: &str,
        header: &Header,
        published: &Published,
    ) -> Option<Result<Value, Error>> {
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "iss", "aud"]);
        validation.set_issuer(&[&published.issuer]);
        validation.set_audience(&[&self.config.audience]);
        (validation.validate_nbf, validation.leeway) = (true, LEEWAY_SECONDS);
        published.keys_for(header).find_map(|key| {
            let message = match decode(token, key, &validation).map_err(|it| it.into_kind()) {
                Ok(TokenData { claims, .. }) => return Some(Ok(claims)),
                Err(ErrorKind::ExpiredSignature) => "The token has expired.".into(),
                Err(ErrorKind::ImmatureSignature) => "The token is not valid yet (`nbf`).".into(),
                Err(ErrorKind::InvalidIssuer) => "The token's `iss` is not its issuer's.".into(),
                Err(
                    ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name),
                ) => {
                    format!("The token's `{name}` is missing or malformed.")
                }
                Err(_) => return None,
            };
            Some(Err(refuse(message)))
        })
    }

    fn access_of(&self, claims: &Value) -> Result<Access, Error> {
        let IssuerConfig { access, groups_claim, groups, admin_groups, .. } = &self.config;
        let nested = || groups_claim.split('.').fold(claims, |claim, name| &claim[name]);
        let claim = claims.get(groups_claim).unwrap_or_else(nested);
        let is_member = |group: &String| texts(claim).any(|own| own == group);
        let mut access = Access { admin: admin_groups.iter().any(is_member), ..access.clone() };
        if let Some(groups) = groups {
            let own = groups.iter().filter(|(group, _)| is_member(group));
            let lists: Option<Vec<_>> = own.map(|(_, agents)| agents.clone()).collect();
            if lists.as_ref().is_some_and(Vec::is_empty) && !access.admin {
                let message =
                    format!("No group in the token's `{groups_claim}` may use this gateway.");
                return Err(Error::new(ErrorCode::RouteDenied, message));
            }
            access.agents = lists.map(|lists| lists.concat());
        }
        Ok(access)
    }
}

/// A claim may be one text or a list of them.
fn texts(claim: &Value) -> impl Iterator<Item = &str> {
    claim.as_array().into_iter().flatten().chain([claim]).filter_map(Value::as_str)
}
