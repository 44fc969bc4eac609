//! `GET /v1/models`: the names that a request may give as its model.

use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::response::Response;
use serde_json::json;

use crate::response::{ApiError, Result, json_response};
use crate::state::AppState;

pub async fn list(State(state): State<Arc<AppState>>) -> Response {
    json_response(&json!({ "object": "list", "data": state.catalog.list() }))
}

pub async fn get(
    State(state): State<Arc<AppState>>,
    name: Result<Path<String>, PathRejection>,
) -> Result<Response> {
    let Path(name) = name.map_err(|error| ApiError::invalid("model", error))?;
    Ok(json_response(&state.catalog.get(&name)?))
}
