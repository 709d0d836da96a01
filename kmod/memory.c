// SPDX-License-Identifier: GPL-2.0
/* Touches a device's memory: cache lines, page references and page tables. */
#include <linux/delay.h>
#include <linux/hash.h>
#include <asm/asm.h>
#include <asm/cpufeature.h>

#include "famfs.h"

/* Keeps a huge entry and a page table from being put in one place at once. */
#define INSERT_LOCK_BITS 6
static struct mutex insert_locks[1 << INSERT_LOCK_BITS];

void famfs_memory_init(void)
{
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(insert_locks); i++)
		mutex_init(&insert_locks[i]);
}

/* How much of a range lies in one physical span, up to the next 2 MiB boundary. */
u64 famfs_locate(struct famfs_device *device, u64 offset, u64 length, phys_addr_t *phys)
{
	unsigned int i;

	for (i = 0; i < device->range_count; i++) {
		const struct famfs_range *range = &device->ranges[i];
		const u64 skip = offset - range->offset;

		if (skip < range->length) {
			*phys = range->phys + skip;
			return min3(length, range->length - skip, PMD_SIZE - (*phys & ~PMD_MASK));
		}
	}
	return 0;
}

/*
 * Returns how many bytes from `offset` can be touched at `*phys`: 0 if the first is
 * poisoned or gone. The answer lasts while the caller holds off its client's `revoke`.
 */
u64 famfs_span(struct famfs_device *device, u64 offset, u64 length, phys_addr_t *phys)
{
	unsigned long page = PHYS_PFN(offset);

	length = famfs_locate(device, offset, length, phys);
	if (!length || READ_ONCE(device->dead) ||
	    PageHWPoison(compound_head(pfn_to_page(PHYS_PFN(*phys)))))
		return 0;
	if (unlikely(!xa_empty(&device->poison)) &&
	    xa_find(&device->poison, &page, PHYS_PFN(offset + length - 1), XA_PRESENT))
		return max_t(u64, PFN_PHYS(page), offset) - offset;
	return length;
}

void famfs_poison(struct famfs_device *device, u64 offset)
{
	/* With no memory for the record, the only safe answer is to trust nothing. */
	if (xa_is_err(xa_store(&device->poison, PHYS_PFN(offset), xa_mk_value(1), GFP_NOFS)))
		WRITE_ONCE(device->dead, true);
}

/* A machine check takes a page out of the direct map, so even a flush can fault. */
#define FLUSH_LINES(instruction, line, end)                                                        \
	asm volatile("1: " instruction                                                             \
		     " (%0); add $64, %0; cmp %1, %0; jb 1b; 2:\n" _ASM_EXTABLE(1b, 2b)            \
		     : "+&r"(line)                                                                 \
		     : "r"(end)                                                                    \
		     : "memory", "cc")

static bool flush_page(const char *line, const char *end, bool invalidate)
{
	if (!invalidate && boot_cpu_has(X86_FEATURE_CLWB))
		FLUSH_LINES("clwb", line, end);
	else if (boot_cpu_has(X86_FEATURE_CLFLUSHOPT))
		FLUSH_LINES("clflushopt", line, end);
	else
		FLUSH_LINES("clflush", line, end);
	return line == end;
}

/* Writes whole pages back, and perhaps drops them, skipping the poisoned. Fence afterwards. */
void famfs_flush(struct famfs_device *device, u64 offset, u64 length, bool invalidate)
{
	const u64 end = offset + length;

	while (offset < end && !READ_ONCE(device->dead)) {
		phys_addr_t phys;
		u64 good = famfs_span(device, offset, end - offset, &phys);

		if (!good)
			offset += PAGE_SIZE;
		for (; good; good -= PAGE_SIZE, phys += PAGE_SIZE, offset += PAGE_SIZE)
			if (!flush_page(__va(phys), __va(phys + PAGE_SIZE), invalidate))
				famfs_poison(device, offset);
		cond_resched();
	}
}

/*
 * How much of a span is still in the direct map. A machine check may predate the
 * module, and not every copy of the kernel's survives a page that is missing there.
 */
u64 famfs_probe(struct famfs_device *device, u64 offset, phys_addr_t phys, u64 length)
{
	phys_addr_t at;

	for (at = phys; at < phys + length; at = round_down(at, PAGE_SIZE) + PAGE_SIZE) {
		unsigned int level;
		const pte_t *entry = lookup_address((unsigned long)__va(at), &level);

		if (!entry || !(pte_flags(*entry) & _PAGE_PRESENT)) {
			famfs_poison(device, offset + at - phys);
			return at - phys;
		}
		/* A span lies within 2 MiB. */
		if (level != PG_LEVEL_4K)
			break;
	}
	return length;
}

/*
 * Does anything but a page table refer to a page here: direct I/O, a pin, or an unmapping that
 * is not over? The device must still have its pages.
 */
bool famfs_referenced(struct famfs_device *device, u64 offset, u64 length)
{
	while (length) {
		phys_addr_t phys;
		const u64 span = famfs_locate(device, offset, length, &phys);
		unsigned long pfn;

		if (!span)
			return false;
		for (pfn = PHYS_PFN(phys); pfn < PHYS_PFN(phys + span);) {
			struct folio *folio = page_folio(pfn_to_page(pfn));

			if (famfs_folio_pinned(folio))
				return true;
			pfn = folio_pfn(folio) + folio_nr_pages(folio);
		}
		offset += span;
		length -= span;
		cond_resched();
	}
	return false;
}

/* False if the deadline, in jiffies, came first. */
bool famfs_await_unreferenced(struct famfs_device *device, u64 offset, u64 length,
			      unsigned long deadline)
{
	while (famfs_referenced(device, offset, length)) {
		if (time_after(jiffies, deadline))
			return false;
		msleep(20);
	}
	return true;
}

/* Finds the position in the file that a fault of this order covers, if the mapping allows it. */
bool famfs_fault_range(struct vm_fault *vmf, unsigned int order, u64 *pos)
{
	const struct vm_area_struct *vma = vmf->vma;
	const unsigned long start = vmf->address & PMD_MASK;

	*pos = (u64)vmf->pgoff << PAGE_SHIFT;
	if (!order)
		return true;
	if (order != FAMFS_HUGE_ORDER || start < vma->vm_start || start + PMD_SIZE > vma->vm_end)
		return false;
	/* A private store copies one small page. */
	if ((vmf->flags & (FAULT_FLAG_WRITE | FAULT_FLAG_UNSHARE)) && !(vma->vm_flags & VM_SHARED))
		return false;
	*pos = ((u64)vma->vm_pgoff << PAGE_SHIFT) + (start - vma->vm_start);
	return IS_ALIGNED(*pos, PMD_SIZE);
}

static struct mutex *insert_lock(const struct vm_fault *vmf)
{
	return &insert_locks[hash_ptr(vmf->pmd, INSERT_LOCK_BITS)];
}

/* Maps the pool from `offset` at the range that famfs_fault_range() gave. */
vm_fault_t famfs_insert(struct vm_fault *vmf, unsigned int order, struct famfs_device *device,
			u64 offset)
{
	const bool write = (vmf->flags & FAULT_FLAG_WRITE) && (vmf->vma->vm_flags & VM_SHARED);
	struct mutex *lock = insert_lock(vmf);
	const u64 size = PAGE_SIZE << order;
	vm_fault_t result = VM_FAULT_NOPAGE;
	phys_addr_t phys;
	pmd_t pmd;

	if (famfs_span(device, offset, size, &phys) < size || !IS_ALIGNED(phys, size))
		return order ? VM_FAULT_FALLBACK : VM_FAULT_SIGBUS;

	if (famfs_needs_claim(vmf->vma) && famfs_pages_claim(device, offset))
		return VM_FAULT_OOM;

	/* If another thread put in the other kind of entry, the access faults again. */
	mutex_lock(lock);
	pmd = READ_ONCE(*vmf->pmd);
	if (order && (pmd_none(pmd) || pmd_leaf(pmd)))
		result = famfs_insert_pmd(vmf, phys, write);
	else if (!order && !pmd_leaf(pmd))
		result = famfs_insert_pte(vmf, phys, write);
	mutex_unlock(lock);
	return result;
}

/* One page, in a mapping through which no store can reach the file. */
vm_fault_t famfs_insert_zeros(struct vm_fault *vmf)
{
	vm_fault_t result = VM_FAULT_NOPAGE;

	mutex_lock(insert_lock(vmf));
	if (!pmd_leaf(READ_ONCE(*vmf->pmd)))
		result = famfs_insert_zero_pte(vmf);
	mutex_unlock(insert_lock(vmf));
	return result;
}
