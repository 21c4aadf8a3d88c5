//! Modules and their functions, and libraries and their kernels, which belong to no context.

use std::ffi::{CString, OsStr};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use crate::abi::{
    Error, Handle, INVALID_HANDLE, INVALID_VALUE, Out, Pointer, Result, c_char, c_void, require,
    select, sys,
};
use crate::api::devices::{MAX_THREADS_PER_BLOCK, SHARED_MEMORY, card};
use crate::driver::Call;
use crate::heap::Physical;
use crate::image::Image;

pub(crate) struct Module {
    /// None for a library.
    pub(crate) context: Option<Handle>,
    image: Image,
    _code: Option<Arc<Physical>>,
    /// The library that it is an instance of.
    library: Option<Handle>,
}

pub(crate) struct Function {
    /// None for a library's kernel.
    pub(crate) context: Option<Handle>,
    module: Handle,
    pub(crate) name: CString,
    pub(crate) shared_memory_limit: i32,
}

impl Call {
    fn load(
        &mut self,
        context: Option<Handle>,
        image: Image,
        library: Option<Handle>,
    ) -> Result<Handle> {
        let device = context.map(|context| self.context(context).map(|c| c.device)).transpose()?;
        let code =
            device.map(|device| Physical::allocate(Some(device), image.bytes)).transpose()?;
        let handle = self.new_handle();
        self.modules.insert(handle, Module { context, image, _code: code, library });
        Ok(handle)
    }

    fn unload(&mut self, handle: Handle, is_library: bool) -> Result {
        self.module(handle, is_library)?;
        let driver = &mut **self;
        driver.modules.retain(|&key, module| key != handle && module.library != Some(handle));
        driver.functions.retain(|_, function| driver.modules.contains_key(&function.module));
        Ok(())
    }

    fn module(&self, handle: Handle, is_library: bool) -> Result<&Module> {
        self.modules
            .get(&handle)
            .filter(|m| m.context.is_none() == is_library)
            .ok_or(INVALID_HANDLE)
    }

    /// A library's module in a context. It takes memory from when it is first needed.
    fn instance(&mut self, library: Handle, context: Handle) -> Result<Handle> {
        let is_it = |m: &Module| m.library == Some(library) && m.context == Some(context);
        match self.modules.iter().find(|(_, module)| is_it(module)) {
            Some((&handle, _)) => Ok(handle),
            None => {
                self.load(Some(context), self.module(library, true)?.image.clone(), Some(library))
            }
        }
    }

    fn look_up(&mut self, module: Handle, name: CString, is_library: bool) -> Result<Handle> {
        let Module { context, image, .. } = self.module(module, is_library)?;
        if !image.kernels.iter().any(|kernel| kernel.as_bytes() == name.to_bytes()) {
            return Err(Error::CUDA_ERROR_NOT_FOUND);
        }
        if let Some((&known, _)) =
            self.functions.iter().find(|(_, f)| f.module == module && f.name == name)
        {
            return Ok(known);
        }
        let function =
            Function { context: *context, module, name, shared_memory_limit: SHARED_MEMORY };
        let handle = self.new_handle();
        self.functions.insert(handle, function);
        Ok(handle)
    }

    pub(crate) fn function(&mut self, handle: Handle) -> Result<&mut Function> {
        self.functions.get_mut(&handle).ok_or(INVALID_HANDLE)
    }

    /// A function or kernel that is about to run in `context`.
    pub(crate) fn function_in(&mut self, handle: Handle, context: Handle) -> Result<&mut Function> {
        match *self.function(handle)? {
            Function { context: None, module, .. } => drop(self.instance(module, context)?),
            Function { context: Some(own), .. } if own != context => return Err(INVALID_HANDLE),
            _ => {}
        }
        self.function(handle)
    }
}

fn read_image(path: Pointer<u8>) -> Result<Image> {
    let contents = fs::read(OsStr::from_bytes(path.text()?.to_bytes()));
    Image::parse(&contents.map_err(|_| Error::CUDA_ERROR_FILE_NOT_FOUND)?)
}

pub(crate) unsafe fn cuModuleLoadData(
    call: &mut Call,
    out: Out<Handle>,
    image: *const u8,
) -> Result {
    // SAFETY: CUDA asks the same of the caller.
    let (context, image) = (call.current()?, unsafe { Image::at(image) }?);
    out.set_with(|| call.load(Some(context), image, None))
}

/// The options are for a compiler, and nothing is compiled.
pub(crate) unsafe fn cuModuleLoadDataEx(
    call: &mut Call,
    out: Out<Handle>,
    image: *const u8,
    _count: u32,
    _options: *const c_void,
    _values: *const c_void,
) -> Result {
    // SAFETY: the contract is the same.
    unsafe { cuModuleLoadData(call, out, image) }
}

pub(crate) fn cuModuleLoad(call: &mut Call, out: Out<Handle>, path: Pointer<u8>) -> Result {
    let context = call.current()?;
    out.set_with(|| call.load(Some(context), read_image(path)?, None))
}

pub(crate) fn cuModuleUnload(call: &mut Call, module: Handle) -> Result {
    call.unload(module, false)
}

pub(crate) fn cuModuleGetFunction(
    call: &mut Call,
    out: Out<Handle>,
    module: Handle,
    name: Pointer<u8>,
) -> Result {
    out.set_with(|| call.look_up(module, name.text()?.into(), false))
}

pub(crate) fn cuModuleGetLoadingMode(_: &mut Call, out: Out<u32>) -> Result {
    out.set(sys::CUmoduleLoadingMode::CU_MODULE_LAZY_LOADING as u32)
}

pub(crate) unsafe fn cuLibraryLoadData(
    call: &mut Call,
    out: Out<Handle>,
    image: *const u8,
    _jit_options: *const c_void,
    _jit_values: *const c_void,
    _jit_count: u32,
    _options: *const c_void,
    _values: *const c_void,
    _count: u32,
) -> Result {
    // SAFETY: CUDA asks the same of the caller.
    let image = unsafe { Image::at(image) }?;
    out.set_with(|| call.load(None, image, None))
}

pub(crate) fn cuLibraryLoadFromFile(
    call: &mut Call,
    out: Out<Handle>,
    path: Pointer<u8>,
    _jit_options: *const c_void,
    _jit_values: *const c_void,
    _jit_count: u32,
    _options: *const c_void,
    _values: *const c_void,
    _count: u32,
) -> Result {
    out.set_with(|| call.load(None, read_image(path)?, None))
}

pub(crate) fn cuLibraryUnload(call: &mut Call, library: Handle) -> Result {
    call.unload(library, true)
}

pub(crate) fn cuLibraryGetKernel(
    call: &mut Call,
    out: Out<Handle>,
    library: Handle,
    name: Pointer<u8>,
) -> Result {
    out.set_with(|| call.look_up(library, name.text()?.into(), true))
}

pub(crate) fn cuLibraryGetModule(call: &mut Call, out: Out<Handle>, library: Handle) -> Result {
    let context = call.current()?;
    out.set_with(|| call.instance(library, context))
}

pub(crate) fn cuKernelGetFunction(call: &mut Call, out: Out<Handle>, kernel: Handle) -> Result {
    let (context, kernel) = (call.current()?, call.function(kernel)?);
    let (library, name, limit) = (kernel.module, kernel.name.clone(), kernel.shared_memory_limit);
    let module = call.instance(library, context)?;
    let function = call.look_up(module, name, false)?;
    let own_limit = &mut call.function(function)?.shared_memory_limit;
    *own_limit = limit.max(*own_limit);
    out.set(function)
}

pub(crate) fn cuKernelGetLibrary(call: &mut Call, out: Out<Handle>, kernel: Handle) -> Result {
    cuFuncGetModule(call, out, kernel)
}

pub(crate) fn cuFuncGetModule(call: &mut Call, out: Out<Handle>, function: Handle) -> Result {
    out.set(call.function(function)?.module)
}

pub(crate) fn cuFuncGetName(call: &mut Call, out: Out<*const c_char>, function: Handle) -> Result {
    out.set(call.function(function)?.name.as_ptr())
}

pub(crate) fn cuKernelGetName(call: &mut Call, out: Out<*const c_char>, kernel: Handle) -> Result {
    cuFuncGetName(call, out, kernel)
}

/// A kernel that computes nothing needs no registers or memory, so those attributes are zero.
pub(crate) fn cuFuncGetAttribute(
    call: &mut Call,
    out: Out<i32>,
    attribute: u32,
    function: Handle,
) -> Result {
    let (function, (major, minor)) = (call.function(function)?, card().compute_capability);
    require(attribute < sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX as u32)?;
    out.set(select!(attribute, CUfunction_attribute {
        CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => MAX_THREADS_PER_BLOCK.cast_signed(),
        CU_FUNC_ATTRIBUTE_PTX_VERSION | CU_FUNC_ATTRIBUTE_BINARY_VERSION => major * 10 + minor,
        CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => function.shared_memory_limit,
        _ => 0,
    }))
}

pub(crate) fn cuKernelGetAttribute(
    call: &mut Call,
    out: Out<i32>,
    attribute: u32,
    kernel: Handle,
    device: i32,
) -> Result {
    call.device(device)?;
    cuFuncGetAttribute(call, out, attribute, kernel)
}

pub(crate) fn cuFuncSetAttribute(
    call: &mut Call,
    function: Handle,
    attribute: u32,
    value: i32,
) -> Result {
    let function = call.function(function)?;
    select!(attribute, CUfunction_attribute {
        CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
            require((0..=card().shared_memory_bytes).contains(&value))?;
            function.shared_memory_limit = value;
            Ok(())
        },
        CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => require((-1..=100).contains(&value)),
        _ => Err(INVALID_VALUE),
    })
}

pub(crate) fn cuKernelSetAttribute(
    call: &mut Call,
    attribute: u32,
    value: i32,
    kernel: Handle,
    device: i32,
) -> Result {
    call.device(device)?;
    cuFuncSetAttribute(call, kernel, attribute, value)
}

/// It is only a preference.
pub(crate) fn cuFuncSetCacheConfig(call: &mut Call, function: Handle, preference: u32) -> Result {
    call.function(function)?;
    require(preference <= sys::CUfunc_cache::CU_FUNC_CACHE_PREFER_EQUAL as u32)
}
