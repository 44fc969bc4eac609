//! Reverse image search through Serper, with a stand-in for the bucket.

use serde_json::json;

use super::serper::error;
use super::*;
use crate::mock::{Step, respond, respond_with_bytes};

const SECRET: &str = "secret-access-key-0123456789";
const KEY_ID: &str = "AKIDEXAMPLE0123";

fn bucket(put: Step, delete: Step) -> Server {
    Server::answering(move |request| match request.method() {
        "PUT" => put.clone(),
        _ => delete.clone(),
    })
}

fn stored() -> Step {
    respond(200, &["ETag: \"1\""], "")
}

fn working_bucket() -> Server {
    bucket(stored(), respond(204, &[], ""))
}

fn without_credentials(serper: &Server, bucket: &Server, place: &str) -> Browser {
    let settings = format!(
        "bucket = '{place}'\nbucket_endpoint = '{}'\nallow_private = ['127.0.0.1']",
        bucket.url
    );
    Browser::with_serper(serper, &settings)
}

fn browser(serper: &Server, bucket: &Server) -> Browser {
    without_credentials(serper, bucket, "s3://mine/lent/")
        .setting("AWS_ACCESS_KEY_ID", KEY_ID)
        .setting("AWS_SECRET_ACCESS_KEY", SECRET)
}

fn methods(bucket: &Server) -> Vec<String> {
    let requests = bucket.requests();
    requests
        .iter()
        .map(|request| request.method().into())
        .collect()
}

#[test]
fn the_picture_is_lent_at_a_signed_url_and_then_deleted() {
    let site = Server::start([respond_with_bytes(200, &[], picture("rocket.jpg"))]);
    let entry =
        |title, link| json!({"title": title, "link": link, "source": "Site", "imageUrl": site.url});
    let matches = json!({"organic": [entry("One", "https://a.example/"), entry("Again", "https://a.example/"), entry("Two", "https://b.example/")]});
    let serper = Server::start([respond(200, &[], "{}"), respond(200, &[], matches)]);
    let (bucket, proxy) = (working_bucket(), Server::start([respond(502, &[], "")]));
    let browser = browser(&serper, &bucket).setting("http_proxy", &proxy.url);
    let run = browser.run("imageSearch(picture)", &[]);
    let found = run.json()["details"].take();
    assert_eq!(each(&found, "title"), ["One", "Two"]);
    assert_eq!(found["hits"][1]["image"]["kind"], "picture");

    let ([put, delete], [empty, lens]) = (&bucket.requests()[..], &serper.requests()[..]) else {
        panic!()
    };
    assert!(put.target.starts_with("PUT /mine/lent/vlrig-"), "{put:?}");
    assert_eq!(delete.target, format!("DELETE {}", put.path()));
    assert!(put.arrived < empty.arrived && lens.arrived < delete.arrived);
    let size = |bytes: &[u8]| {
        image::load_from_memory(bytes)
            .unwrap()
            .to_rgb8()
            .dimensions()
    };
    assert_eq!(size(&put.bytes), size(&picture("cat.jpg")));
    assert_eq!(lens.target, "POST /lens");
    for part in [
        &format!("{}{}?", bucket.url, put.path()),
        "X-Amz-Expires=900",
        "X-Amz-Signature=",
    ] {
        assert_says(&lens.body["url"], part);
    }
    assert!(!run.stdout.contains("X-Amz") && proxy.requests().is_empty());
}

#[test]
fn no_match_is_asked_four_times_and_is_no_failure() {
    let (serper, bucket) = (
        Server::start([respond(200, &[], json!({"organic": []}))]),
        working_bucket(),
    );
    assert_eq!(
        browser(&serper, &bucket).value("imageSearch(picture)"),
        json!({"hits": []})
    );
    assert_eq!(serper.requests().len(), 4);
    assert_eq!(methods(&bucket), ["PUT", "DELETE"]);
}

#[test]
fn a_failure_leaves_no_picture_behind_and_repeats_no_signature() {
    for status in [400, 403, 429] {
        let echo = move |request: &crate::mock::Request| {
            error(status, request.body["url"].as_str().unwrap())
        };
        let (serper, bucket) = (Server::answering(echo), working_bucket());
        let run = browser(&serper, &bucket).fails("imageSearch(picture)", &[&status.to_string()]);
        assert!(!run.stdout.contains(KEY_ID) && run.stdout.contains("[redacted]"));
        assert_eq!(methods(&bucket), ["PUT", "DELETE"]);
    }
}

#[test]
fn a_bucket_that_refuses_fails_the_question() {
    let serper = Server::start([respond(200, &[], "{}")]);
    let denied = || respond(403, &[], format!("<Error>{KEY_ID} {SECRET}</Error>"));
    let run = browser(&serper, &bucket(denied(), denied()))
        .fails("imageSearch(picture)", &["cannot put", "403"]);
    assert!(!run.stdout.contains(SECRET) && !run.stdout.contains(KEY_ID));
    assert!(serper.requests().is_empty());
    browser(&serper, &bucket(stored(), denied()))
        .fails("imageSearch(picture)", &["cannot delete lent/vlrig-"]);
}

#[test]
fn lens_needs_a_bucket_and_credentials_that_are_spelt_out() {
    let (serper, bucket) = (Server::start([respond(200, &[], "{}")]), working_bucket());
    let services = Browser::with_serper(&serper, "").value("webServices()");
    assert_eq!(services["imageSearch"]["available"], false);
    assert_says(&services["imageSearch"]["reason"], "set bucket");

    let call = "imageSearch(picture)";
    let amazon =
        without_credentials(&serper, &bucket, "s3://mine").setting("AWS_ACCESS_KEY_ID", KEY_ID);
    amazon.fails(call, &["AWS_SECRET_ACCESS_KEY"]);
    let google = without_credentials(&serper, &bucket, "gs://mine")
        .setting("GOOGLE_APPLICATION_CREDENTIALS", "key.json");
    google
        .scratch
        .write("key.json", r#"{"type": "authorized_user"}"#);
    google.fails(call, &["GOOGLE_APPLICATION_CREDENTIALS", "service-account"]);
    assert!(serper.requests().is_empty() && bucket.requests().is_empty());
}

#[test]
fn a_google_bucket_is_used_with_a_service_accounts_key_alone() {
    let matches = json!({"organic": [{"title": "One", "link": "https://a.example/"}]});
    let (serper, bucket) = (
        Server::start([respond(200, &[], matches)]),
        working_bucket(),
    );
    let browser = without_credentials(&serper, &bucket, "gs://mine")
        .setting("GOOGLE_APPLICATION_CREDENTIALS", "key.json");
    let key = Run::of(Command::new("openssl").args(["genpkey", "-algorithm", "RSA"])).stdout;
    let account =
        json!({"private_key": key, "private_key_id": "1", "client_email": "lens@a.example"});
    browser.scratch.write("key.json", account.to_string());
    assert_eq!(
        each(&browser.value("imageSearch(picture)"), "title"),
        ["One"]
    );
    assert_eq!(methods(&bucket), ["PUT", "DELETE"]);
    assert!(bucket.requests()[0].headers["authorization"].starts_with("Bearer "));
    assert_says(&serper.requests()[0].body["url"], "X-Goog-Signature=");
}

#[test]
fn a_script_that_ends_early_leaves_no_picture_behind() {
    let (serper, bucket) = (Server::start([respond(200, &[], "{}")]), working_bucket());
    let run = browser(&serper, &bucket).run(
        "Promise.all([imageSearch(picture), summarise(Array(99).fill(picture))])",
        &[],
    );
    assert!(run.stdout.contains("harness_error"), "{run:?}");
    // It may have been abandoned before it began.
    let methods = methods(&bucket);
    assert!(
        methods.is_empty() || methods == ["PUT", "DELETE"],
        "{methods:?}"
    );
}
