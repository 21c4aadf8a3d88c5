//! Arrays, which are laid out in plain rows here.

use crate::abi::{
    Address, Array2D, Array3D, Handle, INVALID_HANDLE, INVALID_VALUE, OUT_OF_MEMORY, Out, Result,
    UNSUPPORTED, require, select, sys,
};
use crate::driver::Call;
use crate::transfer::{Region, Side};

pub(crate) struct Array {
    pub(crate) context: Handle,
    address: Address,
    shape: Array3D,
    /// The levels, if this is a mipmapped array. They all lie in its allocation.
    levels: Vec<Handle>,
    is_level: bool,
}

impl Array3D {
    /// Bytes, rows and layers.
    fn layout(&self) -> Result<[u64; 3]> {
        let channel = select!(self.format, CUarray_format {
            CU_AD_FORMAT_UNSIGNED_INT8 | CU_AD_FORMAT_SIGNED_INT8 => 1,
            CU_AD_FORMAT_UNSIGNED_INT16 | CU_AD_FORMAT_SIGNED_INT16 | CU_AD_FORMAT_HALF => 2,
            CU_AD_FORMAT_UNSIGNED_INT32 | CU_AD_FORMAT_SIGNED_INT32 | CU_AD_FORMAT_FLOAT => 4,
            _ => return Err(INVALID_VALUE),
        });
        let [width, height, depth] = self.extent;
        require(matches!(self.channels, 1 | 2 | 4) && width > 0)?;
        require(height > 0 || depth == 0 || self.flags & sys::CUDA_ARRAY3D_LAYERED != 0)?;
        if self.flags & (sys::CUDA_ARRAY3D_SPARSE | sys::CUDA_ARRAY3D_DEFERRED_MAPPING) != 0 {
            return Err(UNSUPPORTED);
        }
        Ok([width.saturating_mul((channel * self.channels).into()), height.max(1), depth.max(1)])
    }

    fn bytes(&self) -> Result<u64> {
        self.layout()?.into_iter().try_fold(1, u64::checked_mul).ok_or(OUT_OF_MEMORY)
    }

    /// Layers and the faces of a cube do not shrink.
    fn at_level(mut self, level: u32) -> Self {
        let layered = self.flags & (sys::CUDA_ARRAY3D_LAYERED | sys::CUDA_ARRAY3D_CUBEMAP) != 0;
        for side in self.extent.iter_mut().take(if layered { 2 } else { 3 }).filter(|n| **n > 0) {
            *side = (*side >> level).max(1);
        }
        self
    }
}

impl Call {
    fn add_array(
        &mut self,
        address: Address,
        shape: Array3D,
        levels: Vec<Handle>,
        is_level: bool,
    ) -> Result<Handle> {
        let (context, handle) = (self.current()?, self.new_handle());
        self.arrays.insert(handle, Array { context, address, shape, levels, is_level });
        Ok(handle)
    }

    fn array(&self, handle: Handle, mipmapped: bool) -> Result<&Array> {
        self.arrays.get(&handle).filter(|a| a.levels.is_empty() != mipmapped).ok_or(INVALID_HANDLE)
    }

    fn destroy_array(&mut self, handle: Handle, mipmapped: bool) -> Result {
        let array = self.array(handle, mipmapped)?;
        require(!array.is_level)?;
        let (address, levels) = (array.address, array.levels.clone());
        self.prepare_to_free(address)?;
        for part in levels.iter().chain([&handle]) {
            self.arrays.remove(part);
        }
        self.free(address, None)
    }

    /// The whole of an array, provided that a box at `origin` fits in it.
    pub(crate) fn array_region(
        &self,
        handle: Handle,
        origin: [u64; 3],
        extent: [u64; 3],
    ) -> Result<Region> {
        let array = self.array(handle, false)?;
        let size = array.shape.layout()?;
        require((0..3).all(|n| origin[n].saturating_add(extent[n]) <= size[n]))?;
        Ok(Region {
            side: Side::Device,
            start: array.address,
            pitch: size[0],
            layer_pitch: size[0] * size[1],
        })
    }
}

pub(crate) fn cuArray3DCreate_v2(
    call: &mut Call,
    out: Out<Handle>,
    shape: Option<&Array3D>,
) -> Result {
    let shape = *shape.ok_or(INVALID_VALUE)?;
    out.set_with(|| {
        let address = call.allocate(shape.bytes()?)?;
        call.add_array(address, shape, Vec::new(), false)
    })
}

pub(crate) fn cuArrayCreate_v2(
    call: &mut Call,
    out: Out<Handle>,
    shape: Option<&Array2D>,
) -> Result {
    let Array2D { extent: [width, height], format, channels } = *shape.ok_or(INVALID_VALUE)?;
    cuArray3DCreate_v2(
        call,
        out,
        Some(&Array3D { extent: [width, height, 0], format, channels, flags: 0 }),
    )
}

pub(crate) fn cuArrayDestroy(call: &mut Call, array: Handle) -> Result {
    call.destroy_array(array, false)
}

pub(crate) fn cuArray3DGetDescriptor_v2(
    call: &mut Call,
    out: Out<Array3D>,
    array: Handle,
) -> Result {
    out.set(call.array(array, false)?.shape)
}

pub(crate) fn cuArrayGetDescriptor_v2(call: &mut Call, out: Out<Array2D>, array: Handle) -> Result {
    let Array3D { extent: [width, height, depth], format, channels, .. } =
        call.array(array, false)?.shape;
    require(depth == 0)?;
    out.set(Array2D { extent: [width, height], format, channels })
}

pub(crate) fn cuMipmappedArrayCreate(
    call: &mut Call,
    out: Out<Handle>,
    shape: Option<&Array3D>,
    count: u32,
) -> Result {
    let shape = *shape.ok_or(INVALID_VALUE)?;
    let longest = shape.extent.into_iter().fold(1, u64::max);
    let shapes = (0..count.clamp(1, 1 + longest.ilog2())).map(|level| shape.at_level(level));
    let sizes = shapes.clone().map(|shape| shape.bytes()).collect::<Result<Vec<_>>>()?;
    out.set_with(|| {
        let start = call.allocate(sizes.iter().copied().fold(0, u64::saturating_add))?;
        let (mut levels, mut address) = (Vec::new(), start);
        for (shape, bytes) in shapes.zip(sizes) {
            levels.push(call.add_array(address, shape, Vec::new(), true)?);
            address += bytes;
        }
        call.add_array(start, shape, levels, false)
    })
}

pub(crate) fn cuMipmappedArrayGetLevel(
    call: &mut Call,
    out: Out<Handle>,
    array: Handle,
    level: u32,
) -> Result {
    out.set(*call.array(array, true)?.levels.get(level as usize).ok_or(INVALID_VALUE)?)
}

pub(crate) fn cuMipmappedArrayDestroy(call: &mut Call, array: Handle) -> Result {
    call.destroy_array(array, true)
}
