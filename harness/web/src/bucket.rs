//! Shows a picture to Lens through the user's own bucket: put, signed for minutes, then deleted.
//!
//! Left without credentials, object_store asks a cloud's instance-metadata address for some. So a
//! store is built only from those that the environment spells out, and never by `from_env`.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::signer::{Method, Signer};
use object_store::{BackoffConfig, ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Runtime;
use url::Url;
use vlrig_providers::http::{self, Secrets, is_loopback};

use crate::env::{self, variable};
use crate::settings::{BucketUrl, WebSettings};

/// Outlasts Lens's tries. It matters only if the process dies before it deletes the picture.
const SIGNED_FOR: Duration = Duration::from_secs(15 * 60);

const KEY_ID: &str = "AWS_ACCESS_KEY_ID";
const SECRET_KEY: &str = "AWS_SECRET_ACCESS_KEY";
const SESSION_TOKEN: &str = "AWS_SESSION_TOKEN";
const KEY_FILE: &str = "GOOGLE_APPLICATION_CREDENTIALS";

/// Says which variable is missing, if one is.
pub fn check_credentials(bucket: &BucketUrl) -> Result<(), String> {
    let needed: &[&str] = match bucket.is_google {
        true => &[KEY_FILE],
        false => &[KEY_ID, SECRET_KEY],
    };
    (needed.iter()).try_for_each(|name| credential(name).map(drop))
}

fn credential(name: &str) -> Result<String, String> {
    let value = match name {
        KEY_FILE => variable(name),
        _ => env::credential(name)?,
    };
    value.ok_or_else(|| {
        format!("the bucket needs {name}; set it, since no profile or instance role is looked for")
    })
}

fn backoff(settings: &WebSettings) -> BackoffConfig {
    let (usual, first) = (
        BackoffConfig::default(),
        Duration::from_secs_f64(settings.retry_wait.max(0.001)),
    );
    BackoffConfig {
        init_backoff: first,
        // object_store draws each wait from between the first and twice the last, and panics if
        // this cap has left nothing between them.
        max_backoff: usual.max_backoff.max(first * 2),
        ..usual
    }
}

trait Store: ObjectStore + Signer {}
impl<T: ObjectStore + Signer> Store for T {}

pub struct Bucket {
    store: Arc<dyn Store>,
    prefix: Path,
    secrets: Secrets,
    runtime: Runtime,
}

impl Bucket {
    /// Opens no connection.
    pub fn new(settings: &WebSettings) -> Result<Self, String> {
        let place = BucketUrl::parse(settings.bucket.as_deref().unwrap_or_default())?;
        let endpoint = (settings.bucket_endpoint.as_deref()).and_then(|url| Url::parse(url).ok());
        let timeout = Duration::from_secs_f64(settings.page_timeout);
        let mut options = ClientOptions::new()
            .with_timeout(timeout)
            .with_pool_max_idle_per_host(0)
            .with_default_content_type("image/jpeg")
            .with_allow_http(endpoint.as_ref().is_some_and(|url| url.scheme() == "http"));
        if let Some(url) = endpoint.as_ref().filter(|url| is_loopback(url)) {
            // The one way to have object_store ignore the proxy variables: a proxy for no host.
            options =
                (options.with_proxy_url(url.as_str())).with_proxy_excludes("*,0.0.0.0/0,::/0");
        }
        let retry = RetryConfig {
            backoff: backoff(settings),
            max_retries: usize::from(settings.tries) - 1,
            retry_timeout: timeout * settings.tries.into(),
        };
        let endpoint = endpoint
            .as_ref()
            .map(|url| url.as_str().trim_end_matches('/'));
        let mut secrets = Secrets::default();
        let store: Arc<dyn Store> = if place.is_google {
            let mut builder = GoogleCloudStorageBuilder::new()
                .with_bucket_name(place.bucket)
                .with_service_account_path(credential(KEY_FILE)?);
            if let Some(endpoint) = endpoint {
                builder = builder.with_base_url(endpoint);
            }
            // The library's own message may quote the file.
            let store = builder
                .with_client_options(options)
                .with_retry(retry)
                .build();
            Arc::new(store.map_err(|_| {
                format!("{KEY_FILE} does not name a readable service-account key; give the path of its JSON file")
            })?)
        } else {
            let mut secret = |name| credential(name).inspect(|value| secrets.add(value));
            let mut builder = AmazonS3Builder::new()
                .with_bucket_name(place.bucket)
                .with_access_key_id(secret(KEY_ID)?)
                .with_secret_access_key(secret(SECRET_KEY)?)
                // Not every S3-compatible server has the bulk form.
                .with_disable_bulk_delete(true);
            if variable(SESSION_TOKEN).is_some() {
                builder = builder.with_token(secret(SESSION_TOKEN)?);
            }
            if let Some(region) = &settings.bucket_region {
                builder = builder.with_region(region);
            }
            if let Some(endpoint) = endpoint {
                builder = builder.with_endpoint(endpoint);
            }
            let store = builder
                .with_client_options(options)
                .with_retry(retry)
                .build();
            Arc::new(store.map_err(|error| format!("cannot set up the bucket: {error}"))?)
        };
        Ok(Self {
            store,
            prefix: place.prefix,
            secrets,
            runtime: http::runtime()?,
        })
    }

    /// Runs `work` while the picture can be read at the URL that it is given. A picture that
    /// cannot be deleted is an error, so that no more are left behind unnoticed.
    pub fn with_signed_url<T>(
        &self,
        jpeg: Vec<u8>,
        work: impl FnOnce(&Url) -> T,
    ) -> Result<T, String> {
        // Not named by content: two questions about one picture must not delete each other's copy.
        let path = (self.prefix.clone()).join(format!("vlrig-{:032x}.jpg", rand::random::<u128>()));
        let signed = self.runtime.block_on(async {
            self.store.put(&path, jpeg.into()).await?;
            self.store.signed_url(Method::GET, &path, SIGNED_FOR).await
        });
        let result = signed.map(|url| work(&url));
        // Also after a failed upload, which may have arrived although its reply did not.
        let deleted = self.runtime.block_on(self.store.delete(&path));
        let quote = |error: object_store::Error| self.secrets.quote(&error.to_string());
        let result = result.map_err(|error| {
            format!(
                "cannot put the picture in the bucket: {}; check bucket, bucket_region, bucket_endpoint and the credentials",
                quote(error)
            )
        })?;
        match deleted {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(result),
            Err(error) => Err(format!(
                "cannot delete {path} from the bucket: {}; delete it, and allow the credentials to",
                quote(error)
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_allowed_retry_wait_leaves_a_range_to_draw_later_waits_from() {
        for retry_wait in [0.0, 1.0, 30.0, 3600.0] {
            let settings = WebSettings {
                retry_wait,
                ..WebSettings::default()
            };
            assert_eq!(settings.check(), Ok(()));
            let config = backoff(&settings);
            let shortest = config.init_backoff.min(config.max_backoff);
            assert!(
                shortest.mul_f64(config.base) > config.init_backoff,
                "{retry_wait}"
            );
        }
    }
}
