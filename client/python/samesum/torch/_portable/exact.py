"""The operators that PyTorch may run itself, since none of them rounds or has a choice.

Views are such too, and so is any operator that has only integers and draws no random number.
"""

_ALLOCATE = """
    empty empty_like empty_permuted empty_strided new_empty new_empty_strided resize resize_as set
    _efficientzerotensor _new_zeros_with_same_feature_meta
"""
# A number is rounded to the tensor's type by scalar code.
_FILL = """
    eye fill fill_diagonal full full_like index_fill masked_fill new_full new_ones new_zeros ones
    ones_like scalar_tensor zero zeros zeros_like
"""
_COPY = """
    _cudnn_rnn_flatten_weight _pin_memory _stack _unsafe_view block_diag cat channel_shuffle clone
    complex constant_pad_nd diag_embed flip lift_fresh_copy native_channel_shuffle pixel_shuffle
    pixel_unshuffle repeat roll rot90 stack tril triu unsafe_split unsafe_split_with_sizes
    _pack_padded_sequence _chunk_cat _conj_physical conj_physical frexp nextafter
"""
_SELECT = """
    _unsafe_index _unsafe_masked_index embedding gather im2col index index_select masked_select take
    where
"""
# Each place is written once.
_PLACE = """
    as_strided_scatter diagonal_backward diagonal_scatter masked_scatter masked_scatter_backward
    select_backward select_scatter slice_backward slice_scatter
"""
_COMPARE = """
    _is_all_true _is_any_true all any bucketize count_nonzero eq equal ge gt isin isinf isnan
    isneginf isposinf le logical_and logical_not logical_or logical_xor lt ne nonzero nonzero_static
    searchsorted signbit unique_consecutive
"""
# Of equal values they take the first, or for the running ones the last.
_RANK = """
    adaptive_max_pool2d adaptive_max_pool3d argmax argmin cummax cummin _cummax_helper
    _cummin_helper max_pool2d_with_indices max_pool3d_with_indices
"""
_INSPECT = """
    _assert_async _assert_scalar _assert_tensor_metadata _has_same_storage_numel
    _local_scalar_dense is_pinned is_same_size is_set_to record_stream
"""

EXACT = frozenset(
    " ".join([_ALLOCATE, _FILL, _COPY, _SELECT, _PLACE, _COMPARE, _RANK, _INSPECT]).split()
)

# Of torch.distributed. The samesum backend's own calls never come by.
MOVES_BYTES = frozenset(
    """
    _wrap_tensor_autograd
    _allgather_base_ all_gather_into_tensor allgather_ allgather_coalesced_
    allgather_into_tensor_coalesced_ all_to_all_single alltoall_ alltoall_base_ barrier broadcast
    broadcast_ gather_ monitored_barrier_ recv_ recv_any_source_ scatter_ send wait_tensor
    """.split()  # noqa: SIM905
)

COPIES_OF_FSDP = frozenset(["all_gather_copy_in", "split_with_sizes_copy"])
