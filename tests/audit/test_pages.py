import pytest

from receivers.audit import pages
from receivers.audit.exports import AuditError


def check(*envelopes):
    pages.check_whole([{"data": [{}, {}], **each} for each in envelopes], ("data",), "runs.json")


PARTS = {
    "has_more": {"has_more": True, "next": None},
    "hasMore": {"hasMore": "true"},
    "next": {"next": "/runs?cursor=1"},
    "nextPageToken": {"nextPageToken": "abc"},
    "@odata.nextLink": {"@odata.nextLink": "/runs?skip=2"},
    "_links.next.href": {"_links": {"next": {"href": "/runs?page=2"}}},
    "links": {"links": [{"rel": "self"}, {"rel": "next"}]},
    "cursor": {"cursor": "abc", "total": 2, "truncated": False, "jobComplete": True},
    "nextpage": {"nextpage": 2},
    "done": {"done": False},
    "meta.next_cursor": {"meta": {"next_cursor": "abc"}},
    "pageInfo.hasNextPage": {"pageInfo": {"hasNextPage": True, "endCursor": "abc"}},
    "LastEvaluatedKey.id.S": {"LastEvaluatedKey": {"id": {"S": "r2"}}},
    "IsTruncated": {"IsTruncated": True},
    "isLast": {"isLast": False},
    "total": {"total": 3, "has_more": False},
    "count": {"count": "120"},
    "meta.pagination.totalItems": {"meta": {"pagination": {"totalItems": 3}}},
    "total_count": {"total_count": "1,200"},
    "links.last": {"links": {"self": "/runs?page=1", "last": "/runs?page=9"}},
    "total_pages": {"total_pages": 2},
    "limit": {"limit": 2, "offset": 0},
    "previous": {"previous": "/runs?page=1", "next": None},
    "offset": {"offset": 100, "has_more": False},
    "page": {"page": 2},
    "cursor.hasNext": {"cursor": {"hasNext": True}, "next": None},
    "metadata.total": {"metadata": [{"total": 50}]},
    "next_offset": {"next_offset": 2},
    "errors": {"errors": [{"message": "a shard timed out"}]},
}


@pytest.mark.parametrize("key", PARTS)
def test_a_part_of_a_list_is_refused_by_its_key(key):
    with pytest.raises(AuditError, match=f'its key "{key}" shows'):
        check(PARTS[key])


@pytest.mark.parametrize(
    "envelope",
    [
        {"has_more": False, "next": None, "previous": None, "next_cursor": "", "errors": []},
        {"pageInfo": {"hasNextPage": False, "hasPreviousPage": False, "endCursor": "abc"}},
        {"total": 2, "limit": 2, "offset": 0, "page": 1, "total_pages": 1, "isLast": True},
        {"links": {"first": "/runs?page=1", "last": "/runs?page=1"}},
        {"per_page": 100, "total_time_ms": 35, "account": 7, "query": "select next from runs"},
        {"rate_limit": {"limit": 2, "remaining": 1}, "incomplete_results": False},
        {"has_more": "False", "next_page": -1, "next_offset": 2},
        {"filter": {"created_after": "2026-05-29"}, "metadata": [{"total": 2}]},
        {"links": [{"rel": "self"}], "_links": {"next": None}},
    ],
)
def test_a_whole_list_is_read(envelope):
    check(envelope)


def test_several_pages_are_read_only_if_none_is_missing():
    first = {"next": "/2", "previous": None, "total": 6}
    middle, last = first | {"previous": "/1"}, first | {"next": None, "previous": "/2"}
    check(first, middle, last)
    check({"page": 1}, {"page": 2})
    gap = ({"page": 1}, {"page": 3})
    for envelopes in ((first, middle), (middle, last), (first, last), gap):
        with pytest.raises(AuditError):
            check(*envelopes)
