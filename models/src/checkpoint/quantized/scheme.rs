//! What `quantization_config` says that the tensors do not.

use serde_json::Value;
use vlrig_kernels::{Code, QuantFormat};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Fp8,
    Awq,
    /// Its first format stores each zero point less one.
    Gptq {
        lowers_zeros: bool,
    },
    CompressedTensors,
}

pub struct Scheme {
    pub method: Method,
    /// Each width of integer that it names.
    pub bits: Vec<usize>,
    /// Each number of outputs or inputs that it says share a scale.
    pub spans: Vec<usize>,
    is_float: bool,
}

impl Scheme {
    /// `None` for a checkpoint that is not quantised. An error says why it cannot be used.
    pub fn of(config: &Value) -> Result<Option<Self>, String> {
        let sections = [config, &config["text_config"]].map(|it| &it["quantization_config"]);
        let Some(own) = sections.into_iter().find(|it| !it.is_null()) else {
            return Ok(None);
        };
        let word = |value: &Value| value.as_str().map(str::to_ascii_lowercase);
        let groups = own["config_groups"].as_object().into_iter().flatten();
        let weights = Vec::from_iter(groups.map(|(_, group)| &group["weights"]).chain([own]));
        let numbers = |keys: &[&str]| {
            let values = (weights.iter()).flat_map(|it| keys.iter().map(move |key| &it[key]));
            let values =
                values.flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), |all| all));
            Vec::from_iter(values.filter_map(|it| Some(it.as_u64().filter(|it| *it > 0)? as usize)))
        };
        let is_float = |it: &&Value| it["type"] == "float";
        let format = word(&own["checkpoint_format"]).or(word(&own["format"]));
        let is_online = |it: &Value| ["input", "output"].iter().any(|at| it["location"] == *at);
        let transforms = own["transform_config"]["config_groups"].as_object();
        let mut transforms = (transforms.into_iter().flatten())
            .flat_map(|(_, group)| group["apply"].as_array().into_iter().flatten());

        let method = match (word(&own["quant_method"]).as_deref(), format.as_deref()) {
            (Some("fp8" | "fbgemm_fp8"), _) => Ok(Method::Fp8),
            (Some("awq"), _) => match word(&own["version"]).or(format) {
                Some(version) if version != "gemm" => Err(format!("AWQ's {version} layout")),
                _ => Ok(Method::Awq),
            },
            (Some("gptq"), None | Some("gptq" | "gptq_v2")) => Ok(Method::Gptq {
                lowers_zeros: format.as_deref() != Some("gptq_v2"),
            }),
            (Some("gptq"), Some(format)) => Err(format!("GPTQ's {format} layout")),
            (Some("compressed-tensors"), _) if transforms.any(is_online) => {
                Err("compressed-tensors with rotated activations".into())
            }
            (Some("compressed-tensors"), format) => {
                let sparsity = word(&own["sparsity_config"]["format"]).filter(|it| it != "dense");
                let is_narrow = |it: &&Value| is_float(it) && it["num_bits"] != 8;
                let is_other = |it: &&str| ["fp", "marlin"].iter().any(|part| it.contains(part));
                match format.filter(is_other).or(sparsity.as_deref()) {
                    Some(format) => Err(format!("compressed-tensors' {format} format")),
                    None if weights.iter().any(is_narrow) => Err("4-bit and 6-bit floats".into()),
                    None => Ok(Method::CompressedTensors),
                }
            }
            (Some(other), _) => Err(other.into()),
            (None, _) if !config["quantization"].is_null() => Err("MLX".into()),
            (None, _) if own["load_in_4bit"] == true || own["load_in_8bit"] == true => {
                Err("bitsandbytes".into())
            }
            (None, _) => Err("a method that config.json does not name".into()),
        };
        let method = method.map_err(|name| {
            format!(
                "it is quantised with {name}, which is not supported; give the unquantised model with --quantize int4, or its FP8, AWQ, GPTQ or GGUF version, or run it in another server and give --model openai:NAME"
            )
        })?;
        Ok(Some(Self {
            method,
            bits: numbers(&["bits", "num_bits"]),
            spans: numbers(&["group_size", "weight_block_size", "block_structure"]),
            is_float: method == Method::Fp8 || weights.iter().any(is_float),
        }))
    }

    /// The widest that its weights may be, for a plan that is made before they are downloaded.
    pub fn format(&self) -> QuantFormat {
        let span = self.spans.iter().copied().min().unwrap_or(usize::MAX);
        QuantFormat {
            code: match self.is_float {
                true => Code::Fp8,
                false => Code::of_bits(self.bits.iter().copied().max().unwrap_or(8)),
            },
            group_size: span.clamp(16, 128),
            has_offsets: false,
        }
    }
}
