//! A request's query parameters, with errors in OpenAI's shape.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use crate::turn::{Error, ErrorCode};

pub struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        let query = axum::extract::Query::try_from_uri(&parts.uri)
            .map_err(|cause| Error::new(ErrorCode::InvalidRequest, cause.body_text()))?;
        Ok(Self(query.0))
    }
}

/// A request's path parameters, with errors in OpenAI's shape.
pub struct Path<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Error> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        let path = path.map_err(|why| Error::new(ErrorCode::InvalidRequest, why.body_text()))?;
        Ok(Self(path.0))
    }
}
