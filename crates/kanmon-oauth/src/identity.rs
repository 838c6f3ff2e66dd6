//! How a client proves who it is at an authorization server's endpoints.

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::{HeaderValue, Request, header};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use url::form_urlencoded;

use crate::{
    Error, Secret,
    issuer::{Issuer, lists},
    jwt, now,
};

const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";

/// A client that an authorization server knows. With neither secret nor key it is a public client.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClientIdentity {
    /// Its `client_id`.
    pub id: String,
    /// Its `client_secret`.
    pub secret: Option<Secret>,
    /// Whether the secret goes in the body, not in a header. By default the issuer's metadata decides.
    pub secret_in_body: Option<bool>,
    /// A PEM key for `private_key_jwt`: RSA, P-256, P-384 or Ed25519.
    pub private_key: Option<Secret>,
    /// The `kid` of that key.
    pub key_id: Option<String>,
    /// The audience of its assertions, for an issuer that wants something other than its own name.
    pub assertion_audience: Option<String>,
}

impl ClientIdentity {
    pub(crate) fn check(&self) -> Result<(), Error> {
        match (&self.secret, &self.private_key) {
            _ if self.id.is_empty() => Err(Error::Settings("the client's `id` is empty".to_owned())),
            (Some(_), Some(_)) => {
                Err(Error::Settings("give the client a `secret` or a `private_key`, not both".to_owned()))
            }
            (_, Some(key)) => jwt::sign(key, None, &json!({})).map(drop),
            _ => Ok(()),
        }
    }

    /// Posts `fields` to one of the issuer's endpoints, as this client.
    pub(crate) async fn post<T: DeserializeOwned>(
        &self,
        issuer: &Issuer,
        endpoint: &str,
        fields: &[(&str, &str)],
    ) -> Result<T, Error> {
        let request = self.request(issuer, fields)?;
        let tokens = fields.iter().filter(|(name, _)| name.ends_with("token")).map(|(_, value)| *value);
        let sent = tokens.chain(self.secret.iter().map(Secret::expose));
        let answer = issuer.reach.post(endpoint, "application/x-www-form-urlencoded", request).await;
        answer.map_err(|error| sent.fold(error, Error::without))
    }

    fn request(&self, issuer: &Issuer, fields: &[(&str, &str)]) -> Result<Request<Bytes>, Error> {
        let methods = &issuer.metadata.token_endpoint_auth_methods_supported;
        let in_body = (self.secret_in_body).unwrap_or_else(|| {
            lists(methods, "client_secret_post") && !lists(methods, "client_secret_basic")
        });
        let mut request = Request::default();
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs(fields);
        match (&self.private_key, &self.secret) {
            (Some(key), _) => {
                let claims = json!({
                    "iss": self.id,
                    "sub": self.id,
                    "aud": self.assertion_audience.as_deref().unwrap_or(issuer.name()),
                    "jti": kanmon_mcp::random_id(),
                    "iat": now(),
                    "exp": now() + 120,
                });
                form.append_pair("client_id", &self.id)
                    .append_pair("client_assertion_type", ASSERTION_TYPE)
                    .append_pair("client_assertion", &jwt::sign(key, self.key_id.clone(), &claims)?);
            }
            (None, Some(secret)) if !in_body => {
                let pair = STANDARD.encode(format!("{}:{}", escape(&self.id), escape(secret.expose())));
                let value = HeaderValue::try_from(format!("Basic {pair}")).expect("base64 fits a header");
                request.headers_mut().insert(header::AUTHORIZATION, value);
            }
            (None, secret) => {
                form.append_pair("client_id", &self.id)
                    .extend_pairs(secret.iter().map(|secret| ("client_secret", secret.expose())));
            }
        }
        *request.body_mut() = form.finish().into();
        Ok(request)
    }
}

pub(crate) fn escape(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
