//! Signs requests with AWS Signature Version 4, and the credentials that AWS's own tools would use.

use std::mem::take;
use std::time::Duration;

use anyhow::Context as _;
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, PercentEncodingMode, RequestSigner};
use reqsign_command_execute_tokio::TokioCommandExecute;
use reqsign_core::{Context, OsEnv, Signer};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use reqsign_file_read_tokio::TokioFileRead;
use reqsign_http_send_reqwest::ReqwestHttpSend;
use reqwest::{Body, Client, Request};
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use crate::turn::{Error, ErrorCode};

/// Shorter than the card's timeout, so that the error names the real cause.
const CREDENTIALS_TIMEOUT: Duration = Duration::from_secs(8);

pub struct AwsSigner(Signer<Credential>);

impl AwsSigner {
    pub fn new(service: &str, region: &str, client: &Client) -> Self {
        let context = Context::new()
            .with_env(OsEnv)
            .with_crypto(RustCryptoProvider::new())
            .with_file_read(TokioFileRead)
            .with_command_execute(TokioCommandExecute)
            .with_http_send(ReqwestHttpSend::new(client.clone()));
        // Every service but S3 encodes the path twice, which shows in the ARN of a runtime.
        let signer = RequestSigner::new(service, region)
            .with_percent_encoding_mode(PercentEncodingMode::Double);
        Self(Signer::new(context, DefaultCredentialProvider::new(), signer))
    }

    pub async fn sign(&self, request: &mut Request) -> Result<(), Error> {
        let signing = async {
            let body = request.body().and_then(Body::as_bytes).unwrap_or_default();
            let body_hash = hex::encode(Sha256::digest(body));
            let builder =
                hyper::Request::builder().method(request.method()).uri(request.url().as_str());
            let mut head = builder.body(())?.into_parts().0;
            head.headers = take(request.headers_mut());
            head.headers.insert("x-amz-content-sha256", body_hash.try_into()?);
            timeout(CREDENTIALS_TIMEOUT, self.0.sign(&mut head, None))
                .await
                .context("no source of credentials answers")??;
            *request.headers_mut() = head.headers;
            anyhow::Ok(())
        };
        signing.await.map_err(|cause| {
            let message =
                "The gateway has no AWS credentials for the agent. Check its `aws_sigv4`.";
            Error::new(ErrorCode::AgentUnreachable, message).with_detail(format_args!("{cause:#}"))
        })
    }
}
