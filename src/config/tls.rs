//! The listener's certificate and private key.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{Error, ServerConfig};

use super::reader::{SectionKeys, Value};

const KEYS: SectionKeys = SectionKeys::strict("cert key");

#[derive(Clone, PartialEq)]
pub struct TlsConfig {
    cert_pem: Vec<u8>,
    key_pem: Vec<u8>,
}

impl TlsConfig {
    pub(super) fn read(value: Value<'_>) -> Result<Self> {
        let section = value.section(&[&KEYS])?;
        // Both are read before either can fail, so that a change to either is seen.
        let [cert_pem, key_pem] = ["cert", "key"].map(|key| section.require(key)?.file());
        let tls = Self { cert_pem: cert_pem?, key_pem: key_pem? };
        tls.server_config().map_err(|why| value.error(format_args!("{why:#}")))?;
        Ok(tls)
    }

    pub fn server_config(&self) -> Result<Arc<ServerConfig>> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&self.cert_pem).collect();
        let chain = chain.context("the `cert` file is broken")?;
        ensure!(!chain.is_empty(), "the `cert` file holds no PEM certificate");
        let key = PrivateKeyDer::from_pem_slice(&self.key_pem).ok();
        let key = key.context("the `key` file holds no PEM private key without a password")?;
        let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions()?.with_no_client_auth();
        let config = builder.with_single_cert(chain, key);
        ensure!(
            !matches!(config, Err(Error::InconsistentKeys(_))),
            "the `key` file is not the key of the first certificate in the `cert` file"
        );
        let mut config = config.context("the certificate or its key cannot be used")?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(config.into())
    }
}
