samesum_part(eager PUBLIC samesum_ops)
