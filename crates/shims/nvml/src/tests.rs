use runlist_nvidia::MONITOR_CALLS;
use runlist_nvidia::nvml::*;
use runlist_stand_in::claim_layouts;
use runlist_stand_in::headers::{self, Claims};

use crate::hooks;

/// With the macro, the header declares each variant under the name that it is exported by.
const PREAMBLE: &str = "#define NVML_NO_UNVERSIONED_FUNC_DEFS\n#include <nvml.h>";

#[test]
fn signatures_constants_and_layouts_are_the_headers() {
    let Some(folder) = headers::folder() else { return };
    let mut claims = Claims::about(PREAMBLE);
    let hooked = hooks().map(|hook| (hook.signature.name, hook.signature.parameters));
    for (name, parameters) in hooked.chain(MONITOR_CALLS.iter().copied()) {
        claims.function(&format!("__typeof__(&{name})"), "nvmlReturn_t", parameters);
    }
    claim_layouts! {
        claims;
        constants: NVML_SUCCESS NVML_ERROR_NOT_FOUND NVML_ERROR_INSUFFICIENT_SIZE
            NVML_ERROR_FUNCTION_NOT_FOUND NVML_DEVICE_NAME_V2_BUFFER_SIZE
            NVML_DEVICE_UUID_V2_BUFFER_SIZE NVML_VALUE_NOT_AVAILABLE nvmlMemory_v2;
        types: nvmlReturn_t nvmlDevice_t;
        nvmlMemory_t { total free used }
        nvmlMemory_v2_t { version total reserved free used }
        nvmlPciInfo_t { domain bus device }
        nvmlProcessInfo_v1_t { pid }
        nvmlProcessInfo_v2_t { pid usedGpuMemory }
        nvmlProcessDetail_v1_t { pid }
        nvmlProcessDetailList_t { numProcArrayEntries procArray }
        nvmlProcessUtilizationSample_t { pid }
        nvmlProcessUtilizationInfo_v1_t { pid }
        nvmlProcessesUtilizationInfo_t { processSamplesCount procUtilArray }
    }
    claims.check(&folder);
}
