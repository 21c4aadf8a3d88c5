use std::collections::BTreeSet;
use std::fs;

use runlist_nvidia::cuda::*;
use runlist_stand_in::headers::{self, Claims};
use runlist_stand_in::{Signature, claim_layouts, is_per_thread};

use crate::driver::IMPORTS;
use crate::hooks;
use crate::lookup::choose;

/// With the macro, the header declares each variant under the name that it is exported by.
const PREAMBLE: &str = "#define __CUDA_API_VERSION_INTERNAL\n#include <cudaTypedefs.h>";

/// The name that `cuGetProcAddress` knows an export by.
fn base_name(export: &str) -> &str {
    export.split('_').next().unwrap()
}

fn typedef(signature: &Signature) -> String {
    let name = signature.name;
    let suffix = if is_per_thread(name) { &name[name.len() - 5..] } else { "" };
    format!("PFN_{}_v{}{suffix}", base_name(name), signature.since)
}

#[test]
fn a_lookup_gets_the_variant_for_its_version_and_its_default_stream() {
    let chosen = |name, version, per_thread| {
        choose(name, version, per_thread).map(|hook| hook.signature.name)
    };
    assert_eq!(chosen("cuCtxCreate", 11030, false), Some("cuCtxCreate_v2"));
    assert_eq!(chosen("cuCtxCreate", 11080, false), Some("cuCtxCreate_v3"));
    assert_eq!(chosen("cuCtxCreate", 13000, true), Some("cuCtxCreate_v4"));
    assert_eq!(chosen("cuDevicePrimaryCtxReset", 7000, false), Some("cuDevicePrimaryCtxReset"));
    assert_eq!(chosen("cuLaunchKernel", 12000, false), Some("cuLaunchKernel"));
    assert_eq!(chosen("cuLaunchKernel", 12000, true), Some("cuLaunchKernel_ptsz"));
    assert_eq!(chosen("cuMemcpyBatchAsync", 12090, true), Some("cuMemcpyBatchAsync_ptsz"));
    assert_eq!(chosen("cuMemcpyHtoD", 2000, false), None);
    assert_eq!(chosen("cuMem", 12000, false), None);
}

#[test]
fn every_signature_and_its_version_are_the_headers() {
    let Some(folder) = headers::folder() else { return };
    let mut claims = Claims::about(PREAMBLE);
    for signature in hooks().map(|hook| &hook.signature).chain(IMPORTS) {
        claims.function(&typedef(signature), "CUresult", signature.parameters);
    }
    claims.check(&folder);
}

/// Or a lookup would be answered with the hook of an older signature.
#[test]
fn no_later_variant_of_a_hooked_function_is_left_out() {
    let Some(folder) = headers::folder() else { return };
    let header = fs::read_to_string(format!("{folder}/cudaTypedefs.h")).unwrap();
    let hooked: BTreeSet<_> = hooks().map(|hook| typedef(&hook.signature)).collect();
    let declared = header.split("*PFN_").skip(1).filter_map(|rest| rest.split(')').next());
    let mut found = BTreeSet::new();
    for variant in declared {
        let version =
            variant.split('_').nth(1).and_then(|word| word.strip_prefix('v')?.parse().ok());
        if version.is_some_and(|version| choose(base_name(variant), version, true).is_some()) {
            found.insert(format!("PFN_{variant}"));
        }
    }
    assert_eq!(found.symmetric_difference(&hooked).collect::<Vec<_>>(), Vec::<&String>::new());
}

#[test]
fn constants_and_layouts_are_the_headers() {
    let Some(folder) = headers::folder() else { return };
    let mut claims = Claims::about("#include <cuda.h>");
    claim_layouts! {
        claims;
        constants: CUDA_VERSION CUDA_SUCCESS CUDA_ERROR_OUT_OF_MEMORY CUDA_ERROR_DEVICE_UNAVAILABLE
            CUDA_ERROR_NO_DEVICE CUDA_ERROR_NOT_FOUND CUDA_ERROR_NOT_READY CUDA_ERROR_NOT_SUPPORTED
            CU_EVENT_DISABLE_TIMING CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM
            CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT
            CU_GRAPH_NODE_TYPE_MEM_ALLOC CU_GRAPH_NODE_TYPE_MEM_FREE
            CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT CU_MEMPOOL_ATTR_USED_MEM_CURRENT
            CU_MEM_LOCATION_TYPE_DEVICE CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN
            CU_STREAM_CAPTURE_MODE_RELAXED CU_STREAM_CAPTURE_STATUS_NONE CU_STREAM_LEGACY
            CU_STREAM_PER_THREAD CUDA_ARRAY3D_SPARSE CUDA_ARRAY3D_DEFERRED_MAPPING
            CU_AD_FORMAT_UNSIGNED_INT8 CU_AD_FORMAT_UNSIGNED_INT16 CU_AD_FORMAT_UNSIGNED_INT32
            CU_AD_FORMAT_SIGNED_INT8 CU_AD_FORMAT_SIGNED_INT16 CU_AD_FORMAT_SIGNED_INT32
            CU_AD_FORMAT_HALF CU_AD_FORMAT_FLOAT;
        types: CUresult CUdevice CUdeviceptr CUmemGenericAllocationHandle cuuint64_t CUarray
            CUcontext CUevent CUfunction CUgraph CUgraphExec CUgraphNode CUgraphRecaptureCallback
            CUgreenCtx CUmemoryPool CUmipmappedArray CUmodule CUstream
            CUdriverProcAddressQueryResult CUgraphMem_attribute CUjit_option CUlimit
            CUmemPool_attribute CUstreamCaptureMode CUstreamCaptureStatus CUgraphNodeType;
        CUuuid { bytes }
        CUmemLocation { r#type id }
        CUmemAllocationProp { location }
        CUmemPoolProps { location }
        CUDA_MEM_ALLOC_NODE_PARAMS { poolProps bytesize dptr }
        CUDA_ARRAY_DESCRIPTOR { Width Height Format NumChannels }
        CUDA_ARRAY3D_DESCRIPTOR { Width Height Depth Format NumChannels Flags }
        CUlaunchConfig { gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ hStream }
        CUDA_LAUNCH_PARAMS { function gridDimX gridDimY gridDimZ hStream }
    }
    claims.check(&folder);
}
