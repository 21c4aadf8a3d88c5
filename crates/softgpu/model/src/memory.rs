//! Who holds which physical memory. A block lasts until its last reference has gone.

use std::collections::BTreeMap;

use runlist_softgpu_link::{Block, Config, Refusal};

use crate::ClientId;

/// The unit of allocation.
const PAGE: u64 = 2 << 20;

struct Account {
    block: Block,
    allocator: ClientId,
    /// A client appears once for each reference that it holds.
    holders: Vec<ClientId>,
}

pub(crate) struct Memory {
    capacity: u64,
    used: Vec<u64>,
    next_offset: u64,
    accounts: BTreeMap<u64, Account>,
}

impl Memory {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            capacity: config.model.card().usable_bytes(),
            used: vec![0; config.count.into()],
            next_offset: PAGE,
            accounts: BTreeMap::new(),
        }
    }

    pub(crate) fn allocate(
        &mut self,
        client: ClientId,
        device: Option<u8>,
        bytes: u64,
    ) -> Result<Block, Refusal> {
        let used = device.map_or(0, |device| self.used(device));
        let bytes = bytes.max(1).checked_next_multiple_of(PAGE);
        let bytes =
            bytes.filter(|&bytes| bytes <= self.capacity - used).ok_or(Refusal::Exhausted)?;
        let block = Block { offset: self.next_offset, bytes, device };
        self.next_offset += bytes;
        if let Some(device) = device {
            self.used[usize::from(device)] += bytes;
        }
        let account = Account { block, allocator: client, holders: vec![client] };
        self.accounts.insert(block.offset, account);
        Ok(block)
    }

    pub(crate) fn share(&mut self, client: ClientId, offset: u64) -> Result<Block, Refusal> {
        let account = self.accounts.get_mut(&offset).ok_or(Refusal::Invalid)?;
        account.holders.push(client);
        Ok(account.block)
    }

    /// Returns the block if that was its last reference.
    pub(crate) fn release(&mut self, client: ClientId, offset: u64) -> Option<Block> {
        let Account { holders, .. } = self.accounts.get_mut(&offset)?;
        holders.swap_remove(holders.iter().position(|&holder| holder == client)?);
        if !holders.is_empty() {
            return None;
        }
        let block = self.accounts.remove(&offset)?.block;
        if let Some(device) = block.device {
            self.used[usize::from(device)] -= block.bytes;
        }
        Some(block)
    }

    /// The offset of a block for each reference that `client` holds.
    pub(crate) fn references_of(&self, client: ClientId) -> Vec<u64> {
        let references = self.accounts.iter().flat_map(|(&offset, account)| {
            account.holders.iter().filter(move |&&holder| holder == client).map(move |_| offset)
        });
        references.collect()
    }

    pub(crate) fn used(&self, device: u8) -> u64 {
        self.used[usize::from(device)]
    }

    pub(crate) fn used_by_each(&self, device: u8) -> BTreeMap<ClientId, u64> {
        let mut used = BTreeMap::new();
        for account in self.accounts.values().filter(|a| a.block.device == Some(device)) {
            *used.entry(account.allocator).or_default() += account.block.bytes;
        }
        used
    }
}
